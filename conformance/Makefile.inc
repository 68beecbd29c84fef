noinst_LTLIBRARIES += conformance/libconformance.la
conformance_libconformance_la_SOURCES = conformance/suite.h conformance/checkpoint.c \
	conformance/comm.c conformance/data.c conformance/device.c conformance/log.c \
	conformance/model.c conformance/schedule.c conformance/storage.c conformance/strategy.c
conformance_libconformance_la_LIBADD = $(LIBCTRAIN) $(JANSSON_LIBS) -lm
