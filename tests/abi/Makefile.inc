include tests/abi/frozen.inc

check_PROGRAMS += tests/abi_exports_test
tests_abi_exports_test_SOURCES = tests/abi/exports_test.c

check_PROGRAMS += tests/abi_headers_test
tests_abi_headers_test_SOURCES = tests/abi/headers_test.c

check_PROGRAMS += tests/abi_frozen_test
tests_abi_frozen_test_SOURCES = tests/abi/frozen_test.c
EXTRA_tests_abi_frozen_test_DEPENDENCIES = $(FROZEN_PLUGINS)

check_PROGRAMS += tests/abi_loader_test
tests_abi_loader_test_SOURCES = tests/abi/loader_test.c
EXTRA_tests_abi_loader_test_DEPENDENCIES = tests/abi/frozen/npy.so

check_LTLIBRARIES += tests/abi/later_version.la
tests_abi_later_version_la_SOURCES = tests/abi/odd.c
tests_abi_later_version_la_CPPFLAGS = $(FROZEN_CPPFLAGS) -DLATER_VERSION
tests_abi_later_version_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)

check_LTLIBRARIES += tests/abi/unknown_slot.la
tests_abi_unknown_slot_la_SOURCES = tests/abi/odd.c
tests_abi_unknown_slot_la_CPPFLAGS = $(FROZEN_CPPFLAGS) -DUNKNOWN_SLOT
tests_abi_unknown_slot_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)

check_LTLIBRARIES += tests/abi/missing_slot.la
tests_abi_missing_slot_la_SOURCES = tests/abi/odd.c
tests_abi_missing_slot_la_CPPFLAGS = $(FROZEN_CPPFLAGS) -DMISSING_SLOT
tests_abi_missing_slot_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)

check_LTLIBRARIES += tests/abi/unused_slot.la
tests_abi_unused_slot_la_SOURCES = tests/abi/odd.c
tests_abi_unused_slot_la_CPPFLAGS = $(FROZEN_CPPFLAGS) -DUNUSED_SLOT
tests_abi_unused_slot_la_LDFLAGS = $(TEST_PLUGIN_LDFLAGS)
