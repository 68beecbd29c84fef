check_PROGRAMS += tests/formats_test
tests_formats_test_SOURCES = tests/ckpt/formats_test.c

check_PROGRAMS += tests/safetensors_test
tests_safetensors_test_SOURCES = tests/ckpt/safetensors_test.c
tests_safetensors_test_LDADD = lib/safetensors/libsafetensors.la $(TEST_LIBS)

if WITH_LIBZIP
check_PROGRAMS += tests/picotron_test
tests_picotron_test_SOURCES = tests/ckpt/picotron_test.c

check_PROGRAMS += tests/pickle_test
tests_pickle_test_SOURCES = tests/ckpt/pickle_test.c $(torch_parser_files)
tests_pickle_test_CPPFLAGS = $(AM_CPPFLAGS) $(LIBZIP_CFLAGS)
tests_pickle_test_LDADD = $(TEST_LIBS) $(LIBZIP_LIBS)
endif
