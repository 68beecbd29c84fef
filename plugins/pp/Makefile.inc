# All but the plugin's entry point is a library, so that the tests can check thousands of pipelines.
noinst_LTLIBRARIES += plugins/pp/libparts.la
plugins_pp_libparts_la_SOURCES = plugins/pp/pp.h plugins/pp/split.c plugins/pp/chart.c \
	plugins/pp/afab.c plugins/pp/1f1b.c plugins/pp/interleaved.c plugins/pp/zero_bubble.c
plugins_pp_libparts_la_LIBADD = -lm

strategyplugin_LTLIBRARIES += plugins/pp/pp.la
plugins_pp_pp_la_SOURCES = plugins/pp/pp.c
plugins_pp_pp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_pp_pp_la_LIBADD = plugins/pp/libparts.la lib/pipeline/libpipeline.la $(CORE_LIBS)
