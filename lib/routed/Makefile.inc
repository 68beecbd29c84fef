noinst_LTLIBRARIES += lib/routed/librouted.la
lib_routed_librouted_la_SOURCES = lib/routed/routed.c lib/routed/routed.h
