check_LTLIBRARIES += tests/support/libsupport.la
tests_support_libsupport_la_SOURCES = tests/support/data.c tests/support/data.h \
	tests/support/listing.h tests/support/notes.h tests/support/mock_server.c tests/support/mock_server.h \
	tests/support/planning.h tests/support/strategies.h tests/support/support.c \
	tests/support/support.h tests/support/training.c tests/support/training.h
tests_support_libsupport_la_CPPFLAGS = $(AM_CPPFLAGS) $(CHECK_CFLAGS) \
	-DSOURCE_FOLDER='"$(abs_top_srcdir)"' -DBUILD_FOLDER='"$(abs_top_builddir)"'
