objectiveplugin_LTLIBRARIES += plugins/objective/cross-entropy.la plugins/objective/dpo.la
plugins_objective_cross_entropy_la_SOURCES = plugins/objective/cross_entropy.c
plugins_objective_cross_entropy_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_objective_cross_entropy_la_LIBADD = $(LIBCTRAIN)
plugins_objective_dpo_la_SOURCES = plugins/objective/dpo.c
plugins_objective_dpo_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_objective_dpo_la_LIBADD = $(LIBCTRAIN) -lm
