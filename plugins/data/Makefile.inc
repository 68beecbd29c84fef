noinst_LTLIBRARIES += lib/megatron/libmegatron.la
lib_megatron_libmegatron_la_SOURCES = lib/megatron/megatron.h lib/megatron/header.c \
	lib/megatron/writer.c

noinst_LTLIBRARIES += lib/dataset/libdataset.la
lib_dataset_libdataset_la_SOURCES = lib/dataset/corpus.c lib/dataset/corpus.h lib/dataset/file.c \
	lib/dataset/file.h lib/dataset/glob.c lib/dataset/megatron_shard.c lib/dataset/paths.c \
	lib/dataset/paths.h lib/dataset/selection.c lib/dataset/selection.h lib/dataset/shard.c \
	lib/dataset/shard.h
DATASET_LIBS = lib/dataset/libdataset.la lib/megatron/libmegatron.la

dataplugin_LTLIBRARIES += plugins/data/tokens/tokens.la
plugins_data_tokens_tokens_la_SOURCES = plugins/data/tokens/tokens.c \
	plugins/data/tokens/formats.h plugins/data/tokens/dlio.c plugins/data/tokens/llmc.c
plugins_data_tokens_tokens_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_tokens_tokens_la_LIBADD = $(DATASET_LIBS) $(LIBCTRAIN)

if WITH_TOKENIZER
noinst_LTLIBRARIES += lib/tokenizer/libtokenizer.la
lib_tokenizer_libtokenizer_la_SOURCES = lib/tokenizer/buffer.h lib/tokenizer/utf8.c \
	lib/tokenizer/utf8.h
lib_tokenizer_libtokenizer_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS) $(XXHASH_CFLAGS)
lib_tokenizer_libtokenizer_la_LIBADD = $(TOKENIZER_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS)

noinst_LTLIBRARIES += lib/records/librecords.la
lib_records_librecords_la_SOURCES = lib/records/cache.c lib/records/cache.h \
	lib/records/decoders.c lib/records/input.c lib/records/input.h lib/records/job.c \
	lib/records/json.c lib/records/reader.c lib/records/records.h
lib_records_librecords_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS) $(XXHASH_CFLAGS)
RECORDS_LIBS = lib/records/librecords.la lib/tokenizer/libtokenizer.la $(DATASET_LIBS)

dataplugin_LTLIBRARIES += plugins/data/text/text.la
plugins_data_text_text_la_SOURCES = plugins/data/text/text.c
plugins_data_text_text_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_text_text_la_LIBADD = $(RECORDS_LIBS) $(LIBCTRAIN)

dataplugin_LTLIBRARIES += plugins/data/sft/sft.la
plugins_data_sft_sft_la_SOURCES = plugins/data/sft/sft.c plugins/data/sft/convert.c \
	plugins/data/sft/samples.h plugins/data/sft/store.c
plugins_data_sft_sft_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_sft_sft_la_LIBADD = $(RECORDS_LIBS) $(LIBCTRAIN)
endif
