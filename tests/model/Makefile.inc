check_PROGRAMS += tests/model_test
tests_model_test_SOURCES = tests/model/model_test.c
