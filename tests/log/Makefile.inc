check_PROGRAMS += tests/log_test
tests_log_test_SOURCES = tests/log/log_test.c
