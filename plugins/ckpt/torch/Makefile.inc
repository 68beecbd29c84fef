torch_parser_files = plugins/ckpt/torch/archive.c plugins/ckpt/torch/archive.h \
	plugins/ckpt/torch/pickle.c plugins/ckpt/torch/pickle.h plugins/ckpt/torch/view.c \
	plugins/ckpt/torch/view.h

if WITH_LIBZIP
checkpointplugin_LTLIBRARIES += plugins/ckpt/torch/torch.la
plugins_ckpt_torch_torch_la_SOURCES = $(torch_parser_files) plugins/ckpt/torch/picotron.c \
	plugins/ckpt/torch/torch.c plugins/ckpt/torch/torch.h
plugins_ckpt_torch_torch_la_CPPFLAGS = $(AM_CPPFLAGS) $(LIBZIP_CFLAGS)
plugins_ckpt_torch_torch_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_torch_torch_la_LIBADD = lib/weight_map/libweight_map.la $(CORE_LIBS) \
	$(LIBZIP_LIBS)
endif
