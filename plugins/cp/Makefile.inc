strategyplugin_LTLIBRARIES += plugins/cp/cp.la
plugins_cp_cp_la_SOURCES = plugins/cp/cp.c plugins/cp/cp.h plugins/cp/ring.c plugins/cp/trade.c plugins/cp/zigzag.c \
	plugins/cp/zigzag.h
plugins_cp_cp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_cp_cp_la_LIBADD = $(CORE_LIBS)
