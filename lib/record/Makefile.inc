noinst_LTLIBRARIES += lib/record/librecord.la
lib_record_librecord_la_SOURCES = lib/record/record.c lib/record/record.h
lib_record_librecord_la_LIBADD = $(JANSSON_LIBS)
