# Plugins that only tests load.
check_LTLIBRARIES += tests/plugins/asker.la
tests_plugins_asker_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_asker_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/broken.la
tests_plugins_broken_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_broken_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/far.la
tests_plugins_far_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_far_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/faulty_file.la
tests_plugins_faulty_file_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_faulty_file_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/folded.la
tests_plugins_folded_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_folded_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/lagging.la
tests_plugins_lagging_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_lagging_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/probe.la
tests_plugins_probe_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_probe_la_LIBADD = $(LIBCTRAIN) -lm

check_LTLIBRARIES += tests/plugins/recorder.la
tests_plugins_recorder_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_recorder_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/watcher.la
tests_plugins_watcher_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_watcher_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/far_writable.la
tests_plugins_far_writable_la_SOURCES = tests/plugins/far.c
tests_plugins_far_writable_la_CPPFLAGS = $(AM_CPPFLAGS) -DWRITABLE
tests_plugins_far_writable_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_far_writable_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/plugins/wholes.la
tests_plugins_wholes_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_plugins_wholes_la_LIBADD = $(LIBCTRAIN)
