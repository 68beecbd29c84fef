noinst_LTLIBRARIES += lib/megatron/libmegatron.la
lib_megatron_libmegatron_la_SOURCES = lib/megatron/header.c lib/megatron/megatron.h \
	lib/megatron/writer.c
