strategyplugin_LTLIBRARIES += plugins/cp/cp.la
plugins_cp_cp_la_SOURCES = plugins/cp/cp.c plugins/cp/cp.h plugins/cp/ring.c plugins/cp/zigzag.c \
	plugins/cp/zigzag.h
plugins_cp_cp_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_cp_cp_la_LIBADD = $(LIBCTRAIN)

if WITH_CHECK
check_PROGRAMS += tests/cp_test
TESTS += tests/cp_test
tests_cp_test_SOURCES = tests/cp_test.c plugins/cp/zigzag.c
# Flags of its own give zigzag.c an object file apart from the plugin's.
tests_cp_test_CPPFLAGS = $(AM_CPPFLAGS)
tests_cp_test_LDADD = $(TEST_LIBS)
EXTRA_tests_cp_test_DEPENDENCIES = $(TEST_STRATEGIES)
endif
