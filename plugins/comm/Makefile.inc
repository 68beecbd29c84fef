# What the comm plugins share.
noinst_LTLIBRARIES += lib/watch/libwatch.la lib/comm/libcomm.la
lib_watch_libwatch_la_SOURCES = lib/watch/culprit.c lib/watch/hub.c lib/watch/hub.h \
	lib/watch/socket.c lib/watch/watch.c lib/watch/watch.h lib/watch/wire.c lib/watch/wire.h
lib_comm_libcomm_la_SOURCES = lib/comm/host.c lib/comm/host.h lib/comm/reduce.c \
	lib/comm/transfer.c lib/comm/transfer.h
COMM_LIBS = lib/comm/libcomm.la lib/watch/libwatch.la $(LIBCTRAIN)

commplugin_LTLIBRARIES += plugins/comm/shm/shm.la
plugins_comm_shm_shm_la_SOURCES = plugins/comm/shm/bell.c plugins/comm/shm/collectives.c \
	plugins/comm/shm/exchange.c plugins/comm/shm/shm.c plugins/comm/shm/shm.h
plugins_comm_shm_shm_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_comm_shm_shm_la_LIBADD = $(COMM_LIBS)

ctrain_SOURCES += cli/launch.c cli/launch_host.c cli/launch_parts.h cli/launch_place.c \
	cli/launch_slurm.c
