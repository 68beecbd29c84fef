lib_LTLIBRARIES = core/libctrain.la

pkginclude_HEADERS = \
	core/include/ctrain/adapter.h \
	core/include/ctrain/base.h \
	core/include/ctrain/checkpoint.h \
	core/include/ctrain/comm.h \
	core/include/ctrain/data.h \
	core/include/ctrain/device.h \
	core/include/ctrain/kernels.h \
	core/include/ctrain/log.h \
	core/include/ctrain/model.h \
	core/include/ctrain/objective.h \
	core/include/ctrain/optimizer.h \
	core/include/ctrain/plan.h \
	core/include/ctrain/plugin.h \
	core/include/ctrain/schedule.h \
	core/include/ctrain/seams.h \
	core/include/ctrain/storage.h \
	core/include/ctrain/strategy.h

core_libctrain_la_CFLAGS = $(AM_CFLAGS) $(INIH_CFLAGS) $(XXHASH_CFLAGS) -ffp-contract=off \
	-fno-math-errno -ftree-vectorize
core_libctrain_la_LDFLAGS = -version-info 2:0:1 -Wl,-z,defs \
	-Wl,--version-script=$(top_srcdir)/core/libctrain.map
EXTRA_core_libctrain_la_DEPENDENCIES = core/libctrain.map
EXTRA_DIST += core/libctrain.map
core_libctrain_la_LIBADD = lib/common/libcommon.la $(INIH_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS) -ldl -lm
core_libctrain_la_SOURCES =

# The layers, in order: each uses only those above it. scripts/layers reads this list.
include core/base/Makefile.inc
include core/config/Makefile.inc
include core/ports/Makefile.inc
include core/stored/Makefile.inc
include core/plan/Makefile.inc
include core/state/Makefile.inc
include core/data/Makefile.inc
include core/step/Makefile.inc
include core/run/Makefile.inc
