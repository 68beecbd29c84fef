if WITH_TOKENIZER
dataplugin_LTLIBRARIES += plugins/data/text/text.la
plugins_data_text_text_la_SOURCES = plugins/data/text/text.c
plugins_data_text_text_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_text_text_la_LIBADD = $(INGEST_LIBS) $(CORE_LIBS)
endif
