if WITH_TOKENIZER
dataplugin_LTLIBRARIES += plugins/data/sft/sft.la
plugins_data_sft_sft_la_SOURCES = plugins/data/sft/changes.c plugins/data/sft/convert.c \
	plugins/data/sft/formats.c plugins/data/sft/formats.h plugins/data/sft/lengths.c \
	plugins/data/sft/lines.h plugins/data/sft/packing.c plugins/data/sft/prompts.c \
	plugins/data/sft/sft.c plugins/data/sft/tokens.c
plugins_data_sft_sft_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_sft_sft_la_LIBADD = $(SAMPLES_LIBS) $(CORE_LIBS)
endif
