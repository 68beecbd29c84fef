if WITH_TOKENIZER
checkpointplugin_LTLIBRARIES += plugins/ckpt/gguf/gguf.la
plugins_ckpt_gguf_gguf_la_SOURCES = plugins/ckpt/gguf/ends.c plugins/ckpt/gguf/gguf.c \
	plugins/ckpt/gguf/gguf.h plugins/ckpt/gguf/header.c plugins/ckpt/gguf/header.h \
	plugins/ckpt/gguf/layers.c plugins/ckpt/gguf/model.c plugins/ckpt/gguf/model.h \
	plugins/ckpt/gguf/modelfile.c plugins/ckpt/gguf/names.c plugins/ckpt/gguf/pipeline.c \
	plugins/ckpt/gguf/rope.c plugins/ckpt/gguf/spaces.c \
	plugins/ckpt/gguf/template.c plugins/ckpt/gguf/tensors.c plugins/ckpt/gguf/tokenizer.c \
	plugins/ckpt/gguf/tokenizer.h plugins/ckpt/gguf/vocabulary.c
plugins_ckpt_gguf_gguf_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS)
plugins_ckpt_gguf_gguf_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_gguf_gguf_la_LIBADD = lib/jinja/libjinja.la lib/tokenizer/libtokenizer.la \
	$(CORE_LIBS) -lm
endif
