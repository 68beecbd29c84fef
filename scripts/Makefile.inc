# A folder to carry to a GPU host that has no network or compiler.
BUNDLE = ctrain-bundle
bundled_tests = $(filter tests/comm_test% tests/cuda%_test$(EXEEXT) tests/device_test%,$(check_PROGRAMS))
PHONY_TARGETS += bundle
EXTRA_DIST += bench/gpu bench/gpu_children.py bench/gpu_runs.py bench/gpu_torch.py
bundle: all
	$(MAKE) $(AM_MAKEFLAGS) $(bundled_tests)
	$(top_srcdir)/scripts/bundle '$(BUNDLE)' $(bundled_tests)

if WITH_CHECK
if WITH_OPENBLAS
check_PROGRAMS += tests/bundle_test
TESTS += tests/bundle_test
tests_bundle_test_SOURCES = tests/bundle_test.c
tests_bundle_test_LDADD = $(TEST_LIBS)
tests_bundle_test_CPPFLAGS = $(AM_CPPFLAGS) -DBUNDLED_TESTS='"$(bundled_tests)"' \
	-DCUDA_ARCH_COUNT=$(words $(CUDA_ARCHS))

check_PROGRAMS += tests/gpu_scripts_test
TESTS += tests/gpu_scripts_test
tests_gpu_scripts_test_LDADD = $(TEST_LIBS)
endif
endif
