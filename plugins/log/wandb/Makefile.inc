logplugin_LTLIBRARIES += plugins/log/wandb/wandb.la
plugins_log_wandb_wandb_la_SOURCES = plugins/log/wandb/wandb.c
plugins_log_wandb_wandb_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_log_wandb_wandb_la_LIBADD = lib/record/librecord.la $(CORE_LIBS)
EXTRA_DIST += plugins/log/wandb/companion.py

# The plugin carries its companion's source, as a list of bytes.
CLEANFILES += plugins/log/wandb/companion.inc
$(plugins_log_wandb_wandb_la_OBJECTS): plugins/log/wandb/companion.inc
plugins/log/wandb/companion.inc: plugins/log/wandb/companion.py
	$(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@
