# Every test program is built as tests/NAME_test, and links to TEST_LIBS unless it names others.
TESTS = $(check_PROGRAMS)
TEST_LIBS = tests/support/libsupport.la conformance/libconformance.la $(CORE_LIBS) \
	$(CHECK_LIBS) $(JANSSON_LIBS) -lm
LDADD = $(TEST_LIBS)
# GCC 12's LeakSanitizer can misplace a plugin's thread-local block, and crashes scanning it
# (google/sanitizers 1322). Without the interceptor it still finds the block, as an allocation.
AM_TESTS_ENVIRONMENT = export ASAN_OPTIONS="intercept_tls_get_addr=0:$$ASAN_OPTIONS";

if WITH_CHECK
include tests/support/Makefile.inc
include tests/plugins/Makefile.inc
include tests/cuda_emulator/Makefile.inc
# Suites start in this order: the slow ones come first, so that none runs alone at the end.
include tests/device/Makefile.inc
include tests/strategy/Makefile.inc
include tests/comm/Makefile.inc
include tests/scripts/Makefile.inc
include tests/adapter/Makefile.inc
include tests/optimizer/Makefile.inc
include tests/objective/Makefile.inc
include tests/core/Makefile.inc
include tests/storage/Makefile.inc
include tests/cli/Makefile.inc
include tests/data/Makefile.inc
include tests/ckpt/Makefile.inc
include tests/model/Makefile.inc
include tests/abi/Makefile.inc
include tests/log/Makefile.inc
endif
include tests/fuzz/Makefile.inc
include tests/interop/Makefile.inc

# Listed here, so that a tarball has them even if it was made without Check.
EXTRA_DIST += tests/abi/compare.py tests/abi/headers.py tests/abi/v1 tests/abi/v1.sha256 \
	tests/cases tests/checkpoints tests/ckpt/picotron.json tests/installed \
	tests/support/faults.bash tests/support/recipe tests/support/stand_in.py \
	tests/support/two-hosts tests/templates tests/tokenizers
EXTRA_DIST += $(wildcard $(srcdir)/tests/cuda_emulator/*.cc $(srcdir)/tests/cuda_emulator/*.h)

installcheck-local:
	$(top_srcdir)/tests/installed "$(bindir)" "$(docdir)" "$(pkgconfigdir)"
