dataplugin_LTLIBRARIES += plugins/data/tokens/tokens.la
plugins_data_tokens_tokens_la_SOURCES = plugins/data/tokens/dlio.c plugins/data/tokens/formats.h \
	plugins/data/tokens/llmc.c plugins/data/tokens/makers.c plugins/data/tokens/makers.h \
	plugins/data/tokens/tokens.c
plugins_data_tokens_tokens_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_tokens_tokens_la_LIBADD = lib/provenance/libprovenance.la $(DATASET_LIBS) \
	$(CORE_LIBS)
if WITH_TOKENIZER
plugins_data_tokens_tokens_la_LIBADD += lib/tokenizer/libtokenizer.la
endif
