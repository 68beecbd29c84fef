if WITH_TOKENIZER
noinst_LTLIBRARIES += lib/samples/libsamples.la
lib_samples_libsamples_la_SOURCES = lib/samples/alpaca.c lib/samples/calls.c \
	lib/samples/columns.c lib/samples/columns.h lib/samples/factory.c lib/samples/findings.c \
	lib/samples/findings.h lib/samples/kind.h lib/samples/lines.h lib/samples/marks.c \
	lib/samples/messages.c lib/samples/parts.c lib/samples/piped.c lib/samples/piped.h \
	lib/samples/plain.c lib/samples/rules.c lib/samples/rules.h lib/samples/samples.h \
	lib/samples/set.c lib/samples/set.h lib/samples/source.c lib/samples/source.h \
	lib/samples/store.c lib/samples/unused.c lib/samples/values.c lib/samples/worker.c
lib_samples_libsamples_la_CFLAGS = $(AM_CFLAGS) $(XXHASH_CFLAGS)
SAMPLES_LIBS = lib/samples/libsamples.la lib/chat/libchat.la $(INGEST_LIBS) $(XXHASH_LIBS)
endif
