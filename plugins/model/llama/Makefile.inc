modelplugin_LTLIBRARIES += plugins/model/llama/llama.la
plugins_model_llama_llama_la_SOURCES = \
	plugins/model/llama/attention.c \
	plugins/model/llama/block.c \
	plugins/model/llama/delta.c \
	plugins/model/llama/ends.c \
	plugins/model/llama/experts.c \
	plugins/model/llama/families.c \
	plugins/model/llama/families.h \
	plugins/model/llama/layers.c \
	plugins/model/llama/llama.c \
	plugins/model/llama/llama.h \
	plugins/model/llama/mixture.c \
	plugins/model/llama/mlp.c \
	plugins/model/llama/names.c \
	plugins/model/llama/operations.c \
	plugins/model/llama/options.c \
	plugins/model/llama/parameters.c \
	plugins/model/llama/reader.c \
	plugins/model/llama/reader.h \
	plugins/model/llama/rope.c \
	plugins/model/llama/shape.c \
	plugins/model/llama/shape.h \
	plugins/model/llama/tensors.c \
	plugins/model/llama/tensors.h
plugins_model_llama_llama_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_model_llama_llama_la_LIBADD = $(CORE_LIBS) $(JANSSON_LIBS) -lm
