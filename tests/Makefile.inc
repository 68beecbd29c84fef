EXTRA_DIST += tests/cases tests/interop
TEST_LIBS = tests/support/libsupport.la conformance/libconformance.la $(LIBCTRAIN) $(CHECK_LIBS) \
	$(JANSSON_LIBS) -lm

if WITH_CHECK
check_LTLIBRARIES += tests/support/libsupport.la
tests_support_libsupport_la_SOURCES = tests/support/support.c tests/support/support.h \
	tests/support/training.c tests/support/training.h
tests_support_libsupport_la_CPPFLAGS = $(AM_CPPFLAGS) $(CHECK_CFLAGS) \
	-DSOURCE_FOLDER='"$(abs_top_srcdir)"' -DBUILD_FOLDER='"$(abs_top_builddir)"'

check_PROGRAMS += tests/config_test
TESTS += tests/config_test
tests_config_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/fit_test
TESTS += tests/fit_test
tests_fit_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/fp8_test
TESTS += tests/fp8_test
tests_fp8_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/model_test
TESTS += tests/model_test
tests_model_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/plan_test
TESTS += tests/plan_test
tests_plan_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/reference_test
TESTS += tests/reference_test
tests_reference_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/save_test
TESTS += tests/save_test
tests_save_test_LDADD = $(TEST_LIBS)

check_PROGRAMS += tests/train_test
TESTS += tests/train_test
tests_train_test_LDADD = $(TEST_LIBS)

check_LTLIBRARIES += tests/plugins/faulty_file.la
tests_plugins_faulty_file_la_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath /nowhere
tests_plugins_faulty_file_la_LIBADD = $(LIBCTRAIN)
endif

include tests/abi/Makefile.inc

EXTRA_DIST += tests/installed
installcheck-local:
	$(top_srcdir)/tests/installed "$(bindir)" "$(docdir)" "$(pkgconfigdir)"
