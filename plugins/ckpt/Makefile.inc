noinst_LTLIBRARIES += lib/safetensors/libsafetensors.la lib/weight_map/libweight_map.la
lib_safetensors_libsafetensors_la_SOURCES = lib/safetensors/safetensors.h \
	lib/safetensors/read.c lib/safetensors/write.c \
	lib/safetensors/catalog.h lib/safetensors/catalog.c \
	lib/safetensors/piece_table.h lib/safetensors/piece_table.c
lib_safetensors_libsafetensors_la_LIBADD = $(JANSSON_LIBS)
lib_weight_map_libweight_map_la_SOURCES = lib/weight_map/weight_map.h lib/weight_map/weight_map.c
lib_weight_map_libweight_map_la_LIBADD = $(JANSSON_LIBS)

checkpointplugin_LTLIBRARIES += plugins/ckpt/sharded/sharded.la
plugins_ckpt_sharded_sharded_la_SOURCES = plugins/ckpt/sharded/sharded.c
plugins_ckpt_sharded_sharded_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_sharded_sharded_la_LIBADD = lib/safetensors/libsafetensors.la $(LIBCTRAIN)

checkpointplugin_LTLIBRARIES += plugins/ckpt/flat/flat.la
plugins_ckpt_flat_flat_la_SOURCES = plugins/ckpt/flat/flat.c
plugins_ckpt_flat_flat_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_flat_flat_la_LIBADD = lib/safetensors/libsafetensors.la $(LIBCTRAIN)

checkpointplugin_LTLIBRARIES += plugins/ckpt/hf/hf.la
plugins_ckpt_hf_hf_la_SOURCES = plugins/ckpt/hf/hf.h plugins/ckpt/hf/hf.c \
	plugins/ckpt/hf/read.c plugins/ckpt/hf/write.c
plugins_ckpt_hf_hf_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_hf_hf_la_LIBADD = lib/safetensors/libsafetensors.la \
	lib/weight_map/libweight_map.la $(LIBCTRAIN)

torch_parser_files = plugins/ckpt/torch/pickle.h plugins/ckpt/torch/pickle.c \
	plugins/ckpt/torch/archive.h plugins/ckpt/torch/archive.c \
	plugins/ckpt/torch/view.h plugins/ckpt/torch/view.c

if WITH_LIBZIP
checkpointplugin_LTLIBRARIES += plugins/ckpt/torch/torch.la
plugins_ckpt_torch_torch_la_SOURCES = $(torch_parser_files) plugins/ckpt/torch/torch.h \
	plugins/ckpt/torch/torch.c plugins/ckpt/torch/picotron.c
plugins_ckpt_torch_torch_la_CPPFLAGS = $(AM_CPPFLAGS) $(LIBZIP_CFLAGS)
plugins_ckpt_torch_torch_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_ckpt_torch_torch_la_LIBADD = lib/weight_map/libweight_map.la $(LIBZIP_LIBS) $(LIBCTRAIN)
endif

ctrain_SOURCES += cli/convert_config.c cli/picotron_config.c cli/picotron_config.h

conformance_libconformance_la_SOURCES += conformance/checkpoint_rig.c conformance/checkpoint_rig.h

EXTRA_DIST += tests/picotron.json tests/checkpoints
INTEROP_CHECKS += export old_transformers torch_files

if WITH_CHECK
check_PROGRAMS += tests/safetensors_test
TESTS += tests/safetensors_test
tests_safetensors_test_SOURCES = tests/safetensors_test.c lib/safetensors/read.c
tests_safetensors_test_CFLAGS = $(AM_CFLAGS)
tests_safetensors_test_LDADD = $(TEST_LIBS)

# The example format is tested as a shipped one is. -rpath makes libtool build a shared object.
check_LTLIBRARIES += tests/npy.la
tests_npy_la_SOURCES = examples/plugins/npy.c
tests_npy_la_CFLAGS = $(AM_CFLAGS)
tests_npy_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
tests_npy_la_LIBADD = $(LIBCTRAIN)

check_PROGRAMS += tests/formats_test
TESTS += tests/formats_test
tests_formats_test_SOURCES = tests/formats_test.c
tests_formats_test_LDADD = $(TEST_LIBS)
EXTRA_tests_formats_test_DEPENDENCIES = tests/npy.la

if WITH_LIBZIP
check_PROGRAMS += tests/picotron_test
TESTS += tests/picotron_test
tests_picotron_test_SOURCES = tests/picotron_test.c
tests_picotron_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/pickle_test
TESTS += tests/pickle_test
tests_pickle_test_SOURCES = tests/pickle_test.c $(torch_parser_files)
tests_pickle_test_CPPFLAGS = $(AM_CPPFLAGS) $(LIBZIP_CFLAGS)
tests_pickle_test_LDADD = $(TEST_LIBS) $(LIBZIP_LIBS)
endif
endif

