if WITH_TOKENIZER
noinst_LTLIBRARIES += lib/tokenizer/libtokenizer.la
lib_tokenizer_libtokenizer_la_SOURCES = lib/tokenizer/added.c lib/tokenizer/bpe.c \
	lib/tokenizer/cut.c lib/tokenizer/decode.c lib/tokenizer/encode.c lib/tokenizer/open.c \
	lib/tokenizer/parts.h lib/tokenizer/pipeline.c lib/tokenizer/steps.c \
	lib/tokenizer/tokenizer.h lib/tokenizer/unicode.c lib/tokenizer/unicode_tables.h \
	lib/tokenizer/compare.c lib/tokenizer/config.c lib/tokenizer/templates.c \
	lib/tokenizer/vocabulary.c
lib_tokenizer_libtokenizer_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS) $(XXHASH_CFLAGS)
lib_tokenizer_libtokenizer_la_LIBADD = $(TOKENIZER_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS)
endif
