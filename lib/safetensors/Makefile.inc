noinst_LTLIBRARIES += lib/safetensors/libsafetensors.la
lib_safetensors_libsafetensors_la_SOURCES = lib/safetensors/catalog.c lib/safetensors/catalog.h \
	lib/safetensors/piece_table.c lib/safetensors/piece_table.h lib/safetensors/read.c \
	lib/safetensors/safetensors.h lib/safetensors/write.c
lib_safetensors_libsafetensors_la_LIBADD = $(JANSSON_LIBS)
