strategyplugin_LTLIBRARIES += plugins/dp/dp.la
plugins_dp_dp_la_SOURCES = plugins/dp/candidates.c \
	plugins/dp/dp.c plugins/dp/dp.h plugins/dp/gradients.c \
	plugins/dp/traffic.c plugins/dp/weights.c plugins/dp/windows.c
plugins_dp_dp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_dp_dp_la_LIBADD = $(CORE_LIBS) -lm
