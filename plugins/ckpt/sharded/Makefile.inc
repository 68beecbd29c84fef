checkpointplugin_LTLIBRARIES += plugins/ckpt/sharded/sharded.la
plugins_ckpt_sharded_sharded_la_SOURCES = plugins/ckpt/sharded/sharded.c
plugins_ckpt_sharded_sharded_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_sharded_sharded_la_LIBADD = lib/safetensors/libsafetensors.la $(CORE_LIBS)
