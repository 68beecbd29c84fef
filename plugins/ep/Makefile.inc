strategyplugin_LTLIBRARIES += plugins/ep/ep.la
plugins_ep_ep_la_SOURCES = plugins/ep/ep.c plugins/ep/ep.h plugins/ep/seams.c
plugins_ep_ep_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ep_ep_la_LIBADD = lib/routed/librouted.la $(CORE_LIBS)
