logplugin_LTLIBRARIES += plugins/log/tensorboard/tensorboard.la
plugins_log_tensorboard_tensorboard_la_SOURCES = plugins/log/tensorboard/tensorboard.c
plugins_log_tensorboard_tensorboard_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_log_tensorboard_tensorboard_la_LIBADD = $(CORE_LIBS)
