# For the tests. Users build these with the Makefile beside them.
if WITH_CHECK
check_LTLIBRARIES += examples/plugins/breadth_first.la
examples_plugins_breadth_first_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_breadth_first_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/norms.la
examples_plugins_norms_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_norms_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/npy.la
examples_plugins_npy_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_npy_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/replicas.la
examples_plugins_replicas_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_replicas_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/ulysses.la
examples_plugins_ulysses_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_ulysses_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/copying.la
examples_plugins_copying_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_copying_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/csv.la
examples_plugins_csv_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_csv_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/lion.la
examples_plugins_lion_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_lion_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += examples/plugins/simpo.la
examples_plugins_simpo_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
examples_plugins_simpo_la_LIBADD = $(LIBCTRAIN) -lm
endif
