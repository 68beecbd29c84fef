noinst_LTLIBRARIES += lib/watch/libwatch.la
lib_watch_libwatch_la_SOURCES = lib/watch/culprit.c lib/watch/hub.c lib/watch/hub.h \
	lib/watch/reach.c lib/watch/reach.h lib/watch/socket.c lib/watch/watch.c lib/watch/watch.h \
	lib/watch/wire.c lib/watch/wire.h
