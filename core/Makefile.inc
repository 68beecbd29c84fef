lib_LTLIBRARIES = core/libctrain.la

pkginclude_HEADERS = \
	core/include/ctrain/base.h \
	core/include/ctrain/checkpoint.h \
	core/include/ctrain/comm.h \
	core/include/ctrain/data.h \
	core/include/ctrain/device.h \
	core/include/ctrain/kernels.h \
	core/include/ctrain/log.h \
	core/include/ctrain/model.h \
	core/include/ctrain/plan.h \
	core/include/ctrain/plugin.h \
	core/include/ctrain/schedule.h \
	core/include/ctrain/seams.h \
	core/include/ctrain/storage.h \
	core/include/ctrain/strategy.h

core_libctrain_la_CFLAGS = $(AM_CFLAGS) $(INIH_CFLAGS) $(XXHASH_CFLAGS) -ffp-contract=off \
	-fno-math-errno -ftree-vectorize
core_libctrain_la_LDFLAGS = -version-info 1:0:0 -Wl,-z,defs -export-symbols-regex '^ct_'
core_libctrain_la_LIBADD = $(INIH_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS) -ldl -lm
core_libctrain_la_SOURCES = \
	core/base.c \
	core/comm.c \
	core/comm.h \
	core/comm_host.c \
	core/config/config.c \
	core/config/config.h \
	core/config/ini.c \
	core/config/options.c \
	core/config/spelling.c \
	core/config/value.c \
	core/device.c \
	core/device.h \
	core/dtype.c \
	core/loader.c \
	core/loader.h \
	core/message.c \
	core/message.h \
	core/storage.c \
	core/storage.h \
	core/trace.c
