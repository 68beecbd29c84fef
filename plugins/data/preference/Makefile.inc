if WITH_TOKENIZER
dataplugin_LTLIBRARIES += plugins/data/preference/preference.la
plugins_data_preference_preference_la_SOURCES = plugins/data/preference/convert.c \
	plugins/data/preference/formats.c plugins/data/preference/lengths.c \
	plugins/data/preference/pair.h plugins/data/preference/preference.c \
	plugins/data/preference/prompts.c plugins/data/preference/stored.c
plugins_data_preference_preference_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_data_preference_preference_la_LIBADD = $(SAMPLES_LIBS) $(CORE_LIBS)
endif
