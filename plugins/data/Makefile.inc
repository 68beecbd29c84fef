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
