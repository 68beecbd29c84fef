storageplugin_LTLIBRARIES += plugins/storage/file/file.la
plugins_storage_file_file_la_SOURCES = plugins/storage/file/direct.c plugins/storage/file/file.c \
	plugins/storage/file/file.h plugins/storage/file/partial.c plugins/storage/file/writer.c
plugins_storage_file_file_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_storage_file_file_la_LIBADD = $(CORE_LIBS)
