check_PROGRAMS += tests/optimizer_test
tests_optimizer_test_SOURCES = tests/optimizer/optimizer_test.c
