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
lib_tokenizer_libtokenizer_la_SOURCES = lib/tokenizer/tokenizer.h lib/tokenizer/added.c \
	lib/tokenizer/bpe.c lib/tokenizer/buffer.h lib/tokenizer/cut.c lib/tokenizer/decode.c \
	lib/tokenizer/encode.c lib/tokenizer/open.c lib/tokenizer/parts.h lib/tokenizer/pipeline.c \
	lib/tokenizer/steps.c lib/tokenizer/unicode.c lib/tokenizer/unicode_tables.h \
	lib/tokenizer/utf8.c lib/tokenizer/utf8.h lib/tokenizer/vocabulary.c
lib_tokenizer_libtokenizer_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS) $(XXHASH_CFLAGS)
lib_tokenizer_libtokenizer_la_LIBADD = $(TOKENIZER_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS)

noinst_LTLIBRARIES += lib/ingest/libingest.la
lib_ingest_libingest_la_SOURCES = lib/ingest/cache.c lib/ingest/cache.h \
	lib/ingest/choice.c lib/ingest/choice.h lib/ingest/documents.c lib/ingest/documents.h \
	lib/ingest/decoders.c lib/ingest/input.c lib/ingest/input.h lib/ingest/job.c \
	lib/ingest/json.c lib/ingest/reader.c lib/ingest/records.h
lib_ingest_libingest_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS) $(XXHASH_CFLAGS)
INGEST_LIBS = lib/ingest/libingest.la lib/tokenizer/libtokenizer.la $(DATASET_LIBS)

noinst_LTLIBRARIES += lib/chat/libchat.la
lib_chat_libchat_la_SOURCES = lib/chat/chat.c lib/chat/chat.h lib/chat/sources.c \
	lib/jinja/jinja.h lib/jinja/evaluate.c lib/jinja/execute.c lib/jinja/filters.c \
	lib/jinja/format.c lib/jinja/lexer.c lib/jinja/operators.c lib/jinja/parse.c \
	lib/jinja/parse_expression.c lib/jinja/run.h lib/jinja/strings.c lib/jinja/syntax.h \
	lib/jinja/values.c
lib_chat_libchat_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS)
CHAT_LIBS = lib/chat/libchat.la lib/tokenizer/libtokenizer.la

ctrain_SOURCES += cli/tokenize.c
ctrain_LDADD += lib/chat/libchat.la $(INGEST_LIBS)
INTEROP_CHECKS += tokenizer chat
EXTRA_DIST += tests/interop/chat.py tests/interop/data_plugin.py tests/interop/pipelines.py \
	tests/interop/tokenizer.py tests/interop/make_tokenizers.py tests/templates tests/tokenizers \
	bench/tokenizer.py

dataplugin_LTLIBRARIES += plugins/data/text/text.la
plugins_data_text_text_la_SOURCES = plugins/data/text/text.c
plugins_data_text_text_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_text_text_la_LIBADD = $(INGEST_LIBS) $(LIBCTRAIN)

dataplugin_LTLIBRARIES += plugins/data/sft/sft.la
plugins_data_sft_sft_la_SOURCES = plugins/data/sft/sft.c plugins/data/sft/convert.c \
	plugins/data/sft/messages.c plugins/data/sft/rules.c plugins/data/sft/rules.h \
	plugins/data/sft/samples.h plugins/data/sft/store.c
plugins_data_sft_sft_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_sft_sft_la_LIBADD = lib/chat/libchat.la $(INGEST_LIBS) $(XXHASH_LIBS) $(LIBCTRAIN)
endif

if WITH_CHECK
DATA_TEST_SUPPORT = tests/support/data.c tests/support/data.h

check_LTLIBRARIES += tests/plugins/far.la
tests_plugins_far_la_SOURCES = tests/plugins/far.c
tests_plugins_far_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
tests_plugins_far_la_LIBADD = $(LIBCTRAIN)

check_PROGRAMS += tests/data_tokens_test
TESTS += tests/data_tokens_test
tests_data_tokens_test_SOURCES = tests/data_tokens_test.c $(DATA_TEST_SUPPORT)
EXTRA_tests_data_tokens_test_DEPENDENCIES = tests/plugins/far.la
tests_data_tokens_test_LDADD = lib/megatron/libmegatron.la $(TEST_LIBS)

if WITH_TOKENIZER
check_PROGRAMS += tests/data_sft_test
TESTS += tests/data_sft_test
tests_data_sft_test_SOURCES = tests/data_sft_test.c $(DATA_TEST_SUPPORT)
tests_data_sft_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_text_test
TESTS += tests/data_text_test
tests_data_text_test_SOURCES = tests/data_text_test.c $(DATA_TEST_SUPPORT)
EXTRA_tests_data_text_test_DEPENDENCIES = tests/plugins/far.la
tests_data_text_test_LDADD = $(TOKENIZER_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/tokenizer_test
TESTS += tests/tokenizer_test
tests_tokenizer_test_SOURCES = tests/tokenizer_test.c
tests_tokenizer_test_LDADD = lib/tokenizer/libtokenizer.la $(TEST_LIBS)

check_PROGRAMS += tests/jinja_test
TESTS += tests/jinja_test
tests_jinja_test_SOURCES = tests/jinja_test.c
tests_jinja_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)
endif
endif
