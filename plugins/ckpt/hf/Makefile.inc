checkpointplugin_LTLIBRARIES += plugins/ckpt/hf/hf.la
plugins_ckpt_hf_hf_la_SOURCES = plugins/ckpt/hf/carried.c plugins/ckpt/hf/hf.c plugins/ckpt/hf/hf.h plugins/ckpt/hf/read.c \
	plugins/ckpt/hf/write.c
plugins_ckpt_hf_hf_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_hf_hf_la_LIBADD = lib/safetensors/libsafetensors.la lib/weight_map/libweight_map.la \
	$(CORE_LIBS)
