if WITH_EXPAT
storageplugin_LTLIBRARIES += plugins/storage/s3/s3.la
plugins_storage_s3_s3_la_SOURCES = plugins/storage/s3/credentials.c plugins/storage/s3/folder.c \
	plugins/storage/s3/parallel.c plugins/storage/s3/parts.h plugins/storage/s3/process.c \
	plugins/storage/s3/profile.c plugins/storage/s3/reader.c plugins/storage/s3/request.c \
	plugins/storage/s3/s3.c plugins/storage/s3/s3.h plugins/storage/s3/settings.c \
	plugins/storage/s3/writer.c plugins/storage/s3/xml.c
plugins_storage_s3_s3_la_CPPFLAGS = $(AM_CPPFLAGS) $(EXPAT_CFLAGS)
plugins_storage_s3_s3_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_storage_s3_s3_la_LIBADD = lib/http/libhttp.la $(CORE_LIBS) $(EXPAT_LIBS) $(JANSSON_LIBS)
endif
