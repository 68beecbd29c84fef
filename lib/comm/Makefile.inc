noinst_LTLIBRARIES += lib/comm/libhost.la lib/comm/libtransfer.la
lib_comm_libhost_la_SOURCES = lib/comm/host.c lib/comm/host.h lib/comm/reduce.c
lib_comm_libtransfer_la_SOURCES = lib/comm/transfer.c lib/comm/transfer.h
COMM_LIBS = lib/comm/libtransfer.la lib/watch/libwatch.la
