if WITH_CURL
storageplugin_LTLIBRARIES += plugins/storage/hf/hf.la
plugins_storage_hf_hf_la_SOURCES = plugins/storage/hf/cache.c plugins/storage/hf/download.c \
	plugins/storage/hf/hf.c plugins/storage/hf/hf.h plugins/storage/hf/listing.c \
	plugins/storage/hf/records.c plugins/storage/hf/request.c
plugins_storage_hf_hf_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_storage_hf_hf_la_LIBADD = lib/http/libhttp.la $(CORE_LIBS) $(JANSSON_LIBS)
endif
