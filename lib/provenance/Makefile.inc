noinst_LTLIBRARIES += lib/provenance/libprovenance.la
lib_provenance_libprovenance_la_SOURCES = lib/provenance/provenance.c lib/provenance/provenance.h
lib_provenance_libprovenance_la_LIBADD = $(JANSSON_LIBS)
