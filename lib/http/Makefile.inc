if WITH_CURL
noinst_LTLIBRARIES += lib/http/libhttp.la
lib_http_libhttp_la_SOURCES = lib/http/http.c lib/http/http.h lib/http/retry.c lib/http/retry.h \
	lib/http/text.c
lib_http_libhttp_la_CPPFLAGS = $(AM_CPPFLAGS) $(CURL_CFLAGS)
lib_http_libhttp_la_LIBADD = $(CURL_LIBS)
endif
