check_PROGRAMS += tests/model_test
tests_model_test_SOURCES = tests/model/model_test.c

check_PROGRAMS += tests/model_folders_test
tests_model_folders_test_SOURCES = tests/model/folders_test.c

check_PROGRAMS += tests/model_experts_test
tests_model_experts_test_SOURCES = tests/model/experts_test.c

check_PROGRAMS += tests/model_families_test
tests_model_families_test_SOURCES = tests/model/families_test.c

check_PROGRAMS += tests/model_delta_test
tests_model_delta_test_SOURCES = tests/model/delta_test.c cli/commands/sampler.c

check_PROGRAMS += tests/model_multimodal_test
tests_model_multimodal_test_SOURCES = tests/model/multimodal_test.c
