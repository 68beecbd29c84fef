strategyplugin_LTLIBRARIES += plugins/tp/tp.la
plugins_tp_tp_la_SOURCES = plugins/tp/seams.c plugins/tp/split.c plugins/tp/tp.c plugins/tp/tp.h
plugins_tp_tp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_tp_tp_la_LIBADD = lib/routed/librouted.la $(CORE_LIBS)
