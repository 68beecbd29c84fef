# A folder to carry to a GPU host that has no network or compiler.
BUNDLE = ctrain-bundle
bundled_tests = $(filter tests/comm_test% tests/cuda%_test$(EXEEXT) tests/device_test%,$(check_PROGRAMS))
PHONY_TARGETS += bundle
bundle: all
	$(MAKE) $(AM_MAKEFLAGS) $(bundled_tests)
	$(top_srcdir)/scripts/bundle '$(BUNDLE)' $(bundled_tests)
