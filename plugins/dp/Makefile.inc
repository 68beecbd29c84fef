strategyplugin_LTLIBRARIES += plugins/dp/dp.la
plugins_dp_dp_la_SOURCES = plugins/dp/dp.h plugins/dp/dp.c plugins/dp/gradients.c \
	plugins/dp/weights.c plugins/dp/windows.c plugins/dp/traffic.c
plugins_dp_dp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_dp_dp_la_LIBADD = $(LIBCTRAIN) -lm
EXTRA_DIST += bench/dp-scaling

if WITH_CHECK
check_LTLIBRARIES += tests/plugins/lagging.la tests/plugins/watcher.la
tests_plugins_lagging_la_SOURCES = tests/plugins/lagging.c
tests_plugins_lagging_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
tests_plugins_lagging_la_LIBADD = $(LIBCTRAIN)
tests_plugins_watcher_la_SOURCES = tests/plugins/watcher.c
tests_plugins_watcher_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath $(plugindir)
tests_plugins_watcher_la_LIBADD = $(LIBCTRAIN)

check_PROGRAMS += tests/dp_test
TESTS += tests/dp_test
tests_dp_test_SOURCES = tests/dp_test.c tests/planning.h
tests_dp_test_LDADD = $(TEST_LIBS)
endif
