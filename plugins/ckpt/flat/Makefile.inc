checkpointplugin_LTLIBRARIES += plugins/ckpt/flat/flat.la
plugins_ckpt_flat_flat_la_SOURCES = plugins/ckpt/flat/flat.c
plugins_ckpt_flat_flat_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_flat_flat_la_LIBADD = lib/safetensors/libsafetensors.la $(CORE_LIBS)
