storageplugin_LTLIBRARIES += plugins/storage/file/file.la
plugins_storage_file_file_la_SOURCES = plugins/storage/file/file.h plugins/storage/file/file.c \
	plugins/storage/file/writer.c plugins/storage/file/direct.c
plugins_storage_file_file_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_storage_file_file_la_LIBADD = $(LIBCTRAIN)

if WITH_CURL
noinst_LTLIBRARIES += lib/http/libhttp.la
lib_http_libhttp_la_SOURCES = lib/http/http.h lib/http/http.c lib/http/text.c
lib_http_libhttp_la_CPPFLAGS = $(AM_CPPFLAGS) $(CURL_CFLAGS)
lib_http_libhttp_la_LIBADD = $(CURL_LIBS)

storageplugin_LTLIBRARIES += plugins/storage/hf/hf.la
plugins_storage_hf_hf_la_SOURCES = plugins/storage/hf/hf.h plugins/storage/hf/hf.c \
	plugins/storage/hf/cache.c plugins/storage/hf/listing.c plugins/storage/hf/request.c
plugins_storage_hf_hf_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_storage_hf_hf_la_LIBADD = $(LIBCTRAIN) lib/http/libhttp.la $(JANSSON_LIBS)

storageplugin_LTLIBRARIES += plugins/storage/s3/s3.la
plugins_storage_s3_s3_la_SOURCES = plugins/storage/s3/s3.h plugins/storage/s3/s3.c \
	plugins/storage/s3/folder.c plugins/storage/s3/parallel.c plugins/storage/s3/reader.c \
	plugins/storage/s3/request.c plugins/storage/s3/settings.c plugins/storage/s3/writer.c \
	plugins/storage/s3/xml.c
plugins_storage_s3_s3_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_storage_s3_s3_la_LIBADD = $(LIBCTRAIN) lib/http/libhttp.la

INTEROP_CHECKS += hub_cache s3_training
endif

if WITH_CHECK
check_PROGRAMS += tests/file_storage_test
TESTS += tests/file_storage_test
tests_file_storage_test_SOURCES = tests/file_storage_test.c tests/listing.h
tests_file_storage_test_LDADD = $(TEST_LIBS)
if WITH_CURL
check_PROGRAMS += tests/hf_storage_test tests/s3_storage_test
TESTS += tests/hf_storage_test tests/s3_storage_test
tests_hf_storage_test_SOURCES = tests/hf_storage_test.c tests/mock_server.c tests/mock_server.h
tests_hf_storage_test_LDADD = $(TEST_LIBS)
tests_s3_storage_test_SOURCES = tests/s3_storage_test.c tests/mock_server.c tests/mock_server.h
tests_s3_storage_test_LDADD = $(TEST_LIBS)
endif
endif

EXTRA_DIST += tests/interop/hub_cache.py tests/interop/s3_fixtures.py tests/interop/s3_training.py
