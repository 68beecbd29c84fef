commplugin_LTLIBRARIES += plugins/comm/shm/shm.la
plugins_comm_shm_shm_la_SOURCES = plugins/comm/shm/bell.c plugins/comm/shm/collectives.c \
	plugins/comm/shm/exchange.c plugins/comm/shm/shm.c plugins/comm/shm/shm.h
plugins_comm_shm_shm_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_comm_shm_shm_la_LIBADD = lib/comm/libhost.la $(COMM_LIBS) $(CORE_LIBS)
