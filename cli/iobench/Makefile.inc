ctrain_SOURCES += cli/iobench/command.c cli/iobench/dataset.c cli/iobench/folders.c \
	cli/iobench/generate.c cli/iobench/iobench.h cli/iobench/keys.c cli/iobench/noise.c \
	cli/iobench/parts.c cli/iobench/read_back.c cli/iobench/report.c cli/iobench/saves.c \
	cli/iobench/steps.c cli/iobench/variants.c
ctrain_LDADD += $(DATASET_LIBS)
EXTRA_DIST += bench/iobench

if WITH_CHECK
check_PROGRAMS += tests/iobench_test
TESTS += tests/iobench_test
tests_iobench_test_SOURCES = tests/iobench_test.c
tests_iobench_test_LDADD = $(TEST_LIBS)
endif
