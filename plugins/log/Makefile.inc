noinst_LTLIBRARIES += lib/record/librecord.la
lib_record_librecord_la_SOURCES = lib/record/record.h lib/record/record.c
lib_record_librecord_la_LIBADD = $(JANSSON_LIBS)

logplugin_LTLIBRARIES += plugins/log/jsonl/jsonl.la
plugins_log_jsonl_jsonl_la_SOURCES = plugins/log/jsonl/jsonl.c
plugins_log_jsonl_jsonl_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_log_jsonl_jsonl_la_LIBADD = $(LIBCTRAIN) lib/record/librecord.la
