# `make fuzz` runs each fuzzer for FUZZ_SECONDS under libFuzzer, ASan and UBSan; `make fuzz-NAME`
# runs one. It needs clang, whatever built the rest. An input that fails is left in fuzz/.
#
# `FUZZERS += NAME` adds tests/fuzz/NAME.c, with these beside it:
#   fuzz_NAME_files   the parser's .c files, which are compiled again with coverage
#   fuzz_NAME_flags   compiler and linker flags beyond libctrain's and Jansson's
#   fuzz_NAME_seeds   a command that puts valid inputs in the working folder
#   fuzz_NAME_main    another name than NAME for the file, if fuzzers share it
# The words in quotes in those files are the fuzzer's dictionary.
FUZZERS =
FUZZ_CC = clang
FUZZ_SECONDS = 60
EXTRA_DIST += tests/fuzz
PHONY_TARGETS += fuzz

fuzz: $(FUZZERS:%=fuzz-%)

fuzz_tests = $(abs_top_srcdir)/tests
fuzz_sources = $(addprefix $(top_srcdir)/,tests/fuzz/$(or $(fuzz_$*_main),$*).c \
	$(filter %.c,$(fuzz_$*_files) $(lib_common_libcommon_la_SOURCES)))
# Among the files of a fuzzer whose inputs are JSON.
fuzz_json = tests/fuzz/json_mutator.c
# Copies files into the working folder, even if their names are the same.
fuzz_copy = sh -c 'for file; do cp "$$file" seed-$$((n += 1)); done' copy

fuzz-%: all
	$(MKDIR_P) fuzz/$*-corpus
	$(FUZZ_CC) -std=gnu11 -g -O1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-I. $(AM_CPPFLAGS) -DFUZZ_TESTS='"$(fuzz_tests)"' -DFUZZ_WORDS='"$*.words"' \
		-o fuzz/$* $(fuzz_sources) $(fuzz_$*_flags) \
		-Lcore/.libs -Wl,-rpath,$(abs_top_builddir)/core/.libs -lctrain $(JANSSON_LIBS) -lm
	grep -Eoh '"[[:alnum:]_<>|.]+"' $(fuzz_sources) | sort -u > fuzz/$*.words
	cd fuzz/$*-corpus && $(or $(fuzz_$*_seeds),:)
	cd fuzz && ./$* -max_total_time=$(FUZZ_SECONDS) -max_len=65536 -timeout=20 -dict=$*.words \
		-artifact_prefix=$*- $*-corpus

CLEANFILES += $(FUZZERS:%=fuzz/%) $(FUZZERS:%=fuzz/%.words)

FUZZERS += safetensors
fuzz_safetensors_files = $(lib_safetensors_libsafetensors_la_SOURCES)
fuzz_safetensors_seeds = $(fuzz_copy) $(fuzz_tests)/checkpoints/*/*.safetensors

FUZZERS += manifest
fuzz_manifest_files = core/stored/manifest.c $(fuzz_json)
fuzz_manifest_flags = $(XXHASH_CFLAGS) $(XXHASH_LIBS)
fuzz_manifest_seeds = $(fuzz_copy) $$(find $(fuzz_tests)/checkpoints -name ctrain.json)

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

FUZZERS += place
fuzz_place_files = core/data/order.c core/data/place.c core/data/record.c core/data/skips.c \
	core/data/unrecorded.c core/data/walk.c $(fuzz_json)
fuzz_place_flags = $(XXHASH_CFLAGS) $(XXHASH_LIBS)
fuzz_place_seeds = $(fuzz_copy) $(fuzz_tests)/checkpoints/mix-*/checkpoints/*/ctrain.json

FUZZERS += model
fuzz_model_main = plan
fuzz_model_files = $(plugins_model_llama_llama_la_SOURCES) core/plan/arena.c \
	core/plan/parameters.c $(fuzz_json)
fuzz_model_seeds = $(fuzz_copy) $(fuzz_tests)/cases/*/model/config.json

FUZZERS += adapter
fuzz_adapter_main = plan
fuzz_adapter_files = $(plugins_adapter_lora_lora_la_SOURCES) $(fuzz_json)
fuzz_adapter_seeds = $(fuzz_copy) $(fuzz_tests)/cases/*/adapter/adapter_config.json && \
	printf '%s' '{"target_modules": "(?:.*?s\\.[\\d]{1,2})\\..+(q|v)_proj"}' > expression

FUZZERS += hub
fuzz_hub_files = lib/dataset/data_files.c lib/dataset/glob.c lib/dataset/hub.c \
	lib/dataset/hub_card.c lib/dataset/hub_names.c
fuzz_hub_flags = $(YAML_CFLAGS) $(YAML_LIBS)
fuzz_hub_seeds = csplit -s --suppress-matched $(fuzz_tests)/fuzz/seeds/hub.txt /====/ '{*}'

if WITH_TOKENIZER
FUZZERS += jinja
fuzz_jinja_files = $(lib_jinja_libjinja_la_SOURCES)
fuzz_jinja_flags = $(TOKENIZER_CFLAGS) $(TOKENIZER_LIBS)
fuzz_jinja_seeds = cp $(abs_top_srcdir)/tests/templates/*.jinja . && \
	cut -d'"' -f2 $(abs_top_srcdir)/tests/templates/language.json | split -l1

FUZZERS += records
fuzz_records_files = lib/ingest/csv.c lib/ingest/decoders.c lib/ingest/input.c lib/ingest/json.c \
	lib/ingest/reader.c
fuzz_records_flags = lib/dataset/.libs/libdataset.a $(TOKENIZER_CFLAGS) $(TOKENIZER_LIBS) \
	$(YAML_LIBS)
fuzz_records_seeds = printf '%s\n' '{"a": "\ud83d\ude00 \ud800", "b": NaN}' '{"a": 1}' > plain && \
	{ printf 0; cat plain; } > lines && { printf 0; gzip < plain; } > gzip && \
	{ printf 3; iconv -t UTF-16 plain; } > utf16 && printf '0[{"a": "]"},\n{}]' > array && \
	printf '1sep=,\r\n{"0": "a", "1": " b"}\r\n{"0": "c", "1": null}\r\n' > table

fuzz_samples_files = $(lib_samples_libsamples_la_SOURCES) $(lib_chat_libchat_la_SOURCES) \
	$(fuzz_json)
fuzz_samples_flags = $(foreach lib,jinja ingest tokenizer provenance dataset megatron,\
	lib/$(lib)/.libs/lib$(lib).a) $(TOKENIZER_CFLAGS) $(TOKENIZER_LIBS) $(XXHASH_CFLAGS) \
	$(XXHASH_LIBS) $(YAML_LIBS)

FUZZERS += sft
fuzz_sft_main = samples
fuzz_sft_files = $(plugins_data_sft_sft_la_SOURCES) $(fuzz_samples_files)
fuzz_sft_flags = $(fuzz_samples_flags)
fuzz_sft_seeds = split -l1 $(fuzz_tests)/fuzz/seeds/sft.jsonl

FUZZERS += preference
fuzz_preference_main = samples
fuzz_preference_files = $(plugins_data_preference_preference_la_SOURCES) $(fuzz_samples_files)
fuzz_preference_flags = $(fuzz_samples_flags)
fuzz_preference_seeds = split -l1 $(fuzz_tests)/fuzz/seeds/preference.jsonl

FUZZERS += gguf
fuzz_gguf_files = $(plugins_ckpt_gguf_gguf_la_SOURCES) $(lib_tokenizer_libtokenizer_la_SOURCES) \
	$(fuzz_json)
fuzz_gguf_flags = lib/jinja/.libs/libjinja.a $(TOKENIZER_CFLAGS) $(TOKENIZER_LIBS) \
	$(XXHASH_CFLAGS) $(XXHASH_LIBS)
fuzz_gguf_seeds = for file in $(fuzz_tests)/tokenizers/*/tokenizer.json; do \
	printf '{"tokenizer.json": %s, "tokenizer_config.json": %s, %s, %s, %s}' "$$(cat $$file)" \
		"$$(cat $${file%.json}_config.json || echo {})" \
		'"generation_config.json": {"eos_token_id": [1, 2]}' \
		'"special_tokens_map.json": {"pad_token": {"content": "<pad>"}}, "added_tokens.json": {}' \
		'"chat_template.jinja": "{{ bos_token }}{% for m in messages %}{{ m.content }} {% endfor %}"' \
		> seed-$$((n += 1)); done
endif
