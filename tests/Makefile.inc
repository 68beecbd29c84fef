# Every test program is built as tests/NAME_test, and links to TEST_LIBS unless it names others.
TESTS = $(check_PROGRAMS)
TEST_LIBS = tests/support/libsupport.la conformance/libconformance.la $(CORE_LIBS) \
	$(CHECK_LIBS) $(JANSSON_LIBS) -lm
LDADD = $(TEST_LIBS)

if WITH_CHECK
include tests/support/Makefile.inc
include tests/plugins/Makefile.inc
include tests/cuda_emulator/Makefile.inc
include tests/device/Makefile.inc
include tests/strategy/Makefile.inc
include tests/comm/Makefile.inc
include tests/core/Makefile.inc
include tests/abi/Makefile.inc
include tests/ckpt/Makefile.inc
include tests/cli/Makefile.inc
include tests/data/Makefile.inc
include tests/log/Makefile.inc
include tests/model/Makefile.inc
include tests/scripts/Makefile.inc
include tests/storage/Makefile.inc
endif
include tests/fuzz/Makefile.inc
include tests/interop/Makefile.inc

EXTRA_DIST += tests/cases tests/checkpoints tests/installed tests/templates tests/tokenizers
installcheck-local:
	$(top_srcdir)/tests/installed "$(bindir)" "$(docdir)" "$(pkgconfigdir)"
