check_PROGRAMS += tests/model_test
tests_model_test_SOURCES = tests/model/model_test.c

check_PROGRAMS += tests/model_folders_test
tests_model_folders_test_SOURCES = tests/model/folders_test.c

check_PROGRAMS += tests/model_experts_test
tests_model_experts_test_SOURCES = tests/model/experts_test.c
