# `make fuzz` runs each fuzzer for FUZZ_SECONDS under libFuzzer, ASan and UBSan; `make fuzz-NAME`
# runs one. It needs clang, whatever built the rest. An input that fails is left in fuzz/.
#
# `FUZZERS += NAME` adds tests/fuzz/NAME.c, with these beside it:
#   fuzz_NAME_files   the parser's .c files, which are compiled again with coverage
#   fuzz_NAME_flags   compiler and linker flags beyond libctrain's and Jansson's
#   fuzz_NAME_seeds   a command that puts valid inputs in the working folder
FUZZERS =
FUZZ_CC = clang
FUZZ_SECONDS = 60
EXTRA_DIST += tests/fuzz
PHONY_TARGETS += fuzz

fuzz: $(FUZZERS:%=fuzz-%)

fuzz-%: all
	$(MKDIR_P) fuzz/$*-corpus
	$(FUZZ_CC) -std=gnu11 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-I. $(AM_CPPFLAGS) -o fuzz/$* $(top_srcdir)/tests/fuzz/$*.c \
		$(addprefix $(top_srcdir)/,$(filter %.c,$(fuzz_$*_files) $(lib_common_libcommon_la_SOURCES))) \
		$(fuzz_$*_flags) \
		-Lcore/.libs -Wl,-rpath,$(abs_top_builddir)/core/.libs -lctrain $(JANSSON_LIBS) -lm
	cd fuzz/$*-corpus && $(or $(fuzz_$*_seeds),:)
	cd fuzz && ./$* -max_total_time=$(FUZZ_SECONDS) -max_len=65536 -timeout=20 \
		-artifact_prefix=$*- $*-corpus

CLEANFILES += $(FUZZERS:%=fuzz/%)

FUZZERS += safetensors
fuzz_safetensors_files = $(lib_safetensors_libsafetensors_la_SOURCES)
fuzz_safetensors_seeds = cp $(abs_top_srcdir)/tests/checkpoints/*/*.safetensors .

FUZZERS += manifest
fuzz_manifest_files = core/stored/manifest.c
fuzz_manifest_flags = $(XXHASH_CFLAGS) $(XXHASH_LIBS)
fuzz_manifest_seeds = cp $(abs_top_srcdir)/tests/checkpoints/flat-1/ctrain.json .

if WITH_LIBZIP
FUZZERS += pickle
fuzz_pickle_files = $(torch_parser_files)
fuzz_pickle_flags = $(LIBZIP_CFLAGS) $(LIBZIP_LIBS)
# In this file, data.pkl starts after 128 bytes.
fuzz_pickle_seeds = tail -c +129 $(abs_top_srcdir)/tests/cases/picotron-checkpoint/3/*=0_2*=0_2.pth | \
	head -c 8192 > picotron
endif

FUZZERS += idx
fuzz_idx_files = lib/dataset/file.c lib/dataset/shard.c lib/dataset/megatron_shard.c \
	lib/megatron/header.c
# Three documents of 2, 1 and 3 16-bit tokens, after the size of their .bin.
fuzz_idx_seeds = perl -e 'print pack("va9QCQ2l3q7", 12, "MMIDIDX", 1, 8, 3, 4, 2, 1, 3, 0, 4, 6, 0..3)' > small

if WITH_TOKENIZER
FUZZERS += jinja
fuzz_jinja_files = $(lib_jinja_libjinja_la_SOURCES)
fuzz_jinja_flags = $(TOKENIZER_CFLAGS) $(TOKENIZER_LIBS)
fuzz_jinja_seeds = cp $(abs_top_srcdir)/tests/templates/*.jinja . && \
	cut -d'"' -f2 $(abs_top_srcdir)/tests/templates/language.json | split -l1
endif
