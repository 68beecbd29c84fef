optimizerplugin_LTLIBRARIES += plugins/optimizer/adamw.la plugins/optimizer/muon.la
plugins_optimizer_adamw_la_SOURCES = plugins/optimizer/adamw.c plugins/optimizer/adamw_step.h
plugins_optimizer_adamw_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_optimizer_adamw_la_LIBADD = $(LIBCTRAIN)
plugins_optimizer_muon_la_SOURCES = plugins/optimizer/muon.c plugins/optimizer/adamw_step.h
plugins_optimizer_muon_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_optimizer_muon_la_LIBADD = $(LIBCTRAIN) -lm
