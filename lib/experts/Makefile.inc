noinst_LTLIBRARIES += lib/experts/libexperts.la
lib_experts_libexperts_la_SOURCES = lib/experts/waves.c lib/experts/waves.h
