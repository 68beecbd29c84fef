check_PROGRAMS += tests/file_storage_test
tests_file_storage_test_SOURCES = tests/storage/file_storage_test.c

if WITH_CURL
check_PROGRAMS += tests/hf_storage_test
tests_hf_storage_test_SOURCES = tests/storage/hf_storage_test.c
endif

if WITH_EXPAT
check_PROGRAMS += tests/s3_storage_test
tests_s3_storage_test_SOURCES = tests/storage/s3_storage_test.c
endif
