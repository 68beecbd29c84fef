logplugin_LTLIBRARIES += plugins/log/jsonl/jsonl.la
plugins_log_jsonl_jsonl_la_SOURCES = plugins/log/jsonl/jsonl.c
plugins_log_jsonl_jsonl_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_log_jsonl_jsonl_la_LIBADD = lib/record/librecord.la $(CORE_LIBS)
