# All but the plugin's entry point is a library, so that the tests can check thousands of pipelines.
noinst_LTLIBRARIES += plugins/pp/libpipeline.la
plugins_pp_libpipeline_la_SOURCES = plugins/pp/pp.h plugins/pp/split.c plugins/pp/order.c \
	plugins/pp/transfers.c plugins/pp/chart.c plugins/pp/afab.c plugins/pp/1f1b.c \
	plugins/pp/interleaved.c plugins/pp/zero_bubble.c
plugins_pp_libpipeline_la_LIBADD = -lm

strategyplugin_LTLIBRARIES += plugins/pp/pp.la
plugins_pp_pp_la_SOURCES = plugins/pp/pp.c
plugins_pp_pp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_pp_pp_la_LIBADD = plugins/pp/libpipeline.la $(LIBCTRAIN)

conformance_libconformance_la_LIBADD += plugins/pp/libpipeline.la

noinst_LTLIBRARIES += bench/sleeper.la
bench_sleeper_la_SOURCES = bench/sleeper.c
bench_sleeper_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
bench_sleeper_la_LIBADD = $(LIBCTRAIN)
EXTRA_DIST += bench/pipeline-idle

if WITH_CHECK
check_LTLIBRARIES += tests/plugins/folded.la tests/plugins/breadth_first.la
tests_plugins_folded_la_SOURCES = tests/plugins/folded.c
tests_plugins_folded_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
tests_plugins_folded_la_LIBADD = $(LIBCTRAIN)
tests_plugins_breadth_first_la_SOURCES = examples/plugins/breadth_first.c
tests_plugins_breadth_first_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
tests_plugins_breadth_first_la_LIBADD = $(LIBCTRAIN)

check_PROGRAMS += tests/pp_order_test tests/pp_test
TESTS += tests/pp_order_test tests/pp_test
tests_pp_order_test_SOURCES = tests/pp_order_test.c
tests_pp_order_test_LDADD = $(TEST_LIBS)
tests_pp_test_SOURCES = tests/pp_test.c tests/planning.h
tests_pp_test_LDADD = $(TEST_LIBS)
endif
