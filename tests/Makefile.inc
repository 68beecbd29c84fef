EXTRA_DIST += tests/cases
TEST_LIBS = tests/support/libsupport.la conformance/libconformance.la $(LIBCTRAIN) $(CHECK_LIBS) \
	$(JANSSON_LIBS) -lm

if WITH_CHECK
check_LTLIBRARIES += tests/support/libsupport.la
tests_support_libsupport_la_SOURCES = tests/support/support.c tests/support/support.h \
	tests/support/training.c tests/support/training.h
tests_support_libsupport_la_CPPFLAGS = $(AM_CPPFLAGS) $(CHECK_CFLAGS) \
	-DSOURCE_FOLDER='"$(abs_top_srcdir)"' -DBUILD_FOLDER='"$(abs_top_builddir)"'
endif
