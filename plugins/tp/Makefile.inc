strategyplugin_LTLIBRARIES += plugins/tp/tp.la
plugins_tp_tp_la_SOURCES = plugins/tp/seams.c plugins/tp/split.c plugins/tp/tp.c plugins/tp/tp.h
plugins_tp_tp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_tp_tp_la_LIBADD = $(LIBCTRAIN)

conformance_libconformance_la_SOURCES += conformance/trial.c conformance/trial.h

if WITH_CHECK
# Strategies that only tests load. An -rpath makes libtool build them as shared objects.
check_LTLIBRARIES += tests/probe.la tests/ulysses.la
tests_probe_la_SOURCES = tests/probe_strategy.c
tests_probe_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(strategyplugindir)
tests_probe_la_LIBADD = $(LIBCTRAIN) -lm
tests_ulysses_la_SOURCES = examples/plugins/ulysses.c
tests_ulysses_la_LDFLAGS = $(tests_probe_la_LDFLAGS)
tests_ulysses_la_LIBADD = $(LIBCTRAIN)
TEST_STRATEGIES = tests/probe.la tests/ulysses.la

check_LTLIBRARIES += tests/plugins/recorder.la
tests_plugins_recorder_la_SOURCES = tests/plugins/recorder.c
tests_plugins_recorder_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
tests_plugins_recorder_la_LIBADD = $(LIBCTRAIN)

check_PROGRAMS += tests/tp_test tests/layouts_test
TESTS += tests/tp_test tests/layouts_test
tests_tp_test_SOURCES = tests/tp_test.c tests/strategies.h
tests_tp_test_LDADD = $(TEST_LIBS)
EXTRA_tests_tp_test_DEPENDENCIES = $(TEST_STRATEGIES)
tests_layouts_test_SOURCES = tests/layouts_test.c
tests_layouts_test_LDADD = $(TEST_LIBS)
EXTRA_tests_layouts_test_DEPENDENCIES = $(TEST_STRATEGIES) tests/plugins/recorder.la
endif
