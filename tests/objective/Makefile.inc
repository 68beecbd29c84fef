check_PROGRAMS += tests/objective_test
tests_objective_test_SOURCES = tests/objective/objective_test.c

check_PROGRAMS += tests/dpo_reference_test
tests_dpo_reference_test_SOURCES = tests/objective/dpo_reference_test.c

if WITH_TOKENIZER
check_PROGRAMS += tests/choices_test
tests_choices_test_SOURCES = tests/objective/choices_test.c
endif
