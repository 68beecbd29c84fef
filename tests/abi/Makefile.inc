# tests/abi/v1 is the public headers as version 1 released them. It never changes.
EXTRA_DIST += tests/abi/v1
frozen_cppflags = -I$(top_srcdir)/tests/abi/v1 -I$(top_srcdir) -D_GNU_SOURCE

check_PROGRAMS += tests/abi_test
tests_abi_test_SOURCES = tests/abi/abi_test.c tests/abi/layout.c tests/abi/layout.h
tests_abi_test_LDADD = tests/abi/libfrozen.la $(TEST_LIBS) -ldl

check_LTLIBRARIES += tests/abi/libfrozen.la
tests_abi_libfrozen_la_SOURCES = tests/abi/layout.c
tests_abi_libfrozen_la_CPPFLAGS = $(frozen_cppflags) -DFACTS=abi_frozen

check_LTLIBRARIES += tests/abi/npy.la
tests_abi_npy_la_SOURCES = examples/plugins/npy.c
tests_abi_npy_la_CPPFLAGS = $(frozen_cppflags)
tests_abi_npy_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_abi_npy_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/abi/ulysses.la
tests_abi_ulysses_la_SOURCES = examples/plugins/ulysses.c
tests_abi_ulysses_la_CPPFLAGS = $(frozen_cppflags)
tests_abi_ulysses_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
tests_abi_ulysses_la_LIBADD = $(LIBCTRAIN)

check_LTLIBRARIES += tests/abi/later_version.la
tests_abi_later_version_la_SOURCES = tests/abi/odd.c
tests_abi_later_version_la_CPPFLAGS = $(frozen_cppflags) -DLATER_VERSION
tests_abi_later_version_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)

check_LTLIBRARIES += tests/abi/unknown_slot.la
tests_abi_unknown_slot_la_SOURCES = tests/abi/odd.c
tests_abi_unknown_slot_la_CPPFLAGS = $(frozen_cppflags) -DUNKNOWN_SLOT
tests_abi_unknown_slot_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)

check_LTLIBRARIES += tests/abi/missing_slot.la
tests_abi_missing_slot_la_SOURCES = tests/abi/odd.c
tests_abi_missing_slot_la_CPPFLAGS = $(frozen_cppflags) -DMISSING_SLOT
tests_abi_missing_slot_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)

check_LTLIBRARIES += tests/abi/unused_slot.la
tests_abi_unused_slot_la_SOURCES = tests/abi/odd.c
tests_abi_unused_slot_la_CPPFLAGS = $(frozen_cppflags) -DUNUSED_SLOT
tests_abi_unused_slot_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
