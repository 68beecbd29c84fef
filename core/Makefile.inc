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
core_libctrain_la_LDFLAGS = -version-info 2:0:1 -Wl,-z,defs \
	-Wl,--version-script=$(top_srcdir)/core/libctrain.map
EXTRA_core_libctrain_la_DEPENDENCIES = core/libctrain.map
EXTRA_DIST += core/libctrain.map
core_libctrain_la_LIBADD = lib/common/libcommon.la $(INIH_LIBS) $(JANSSON_LIBS) $(XXHASH_LIBS) -ldl -lm
core_libctrain_la_SOURCES = \
	core/base/base.c \
	core/checkpoint/audit.c \
	core/checkpoint/checkpoint.h \
	core/checkpoint/collect.c \
	core/checkpoint/files.c \
	core/checkpoint/fill.c \
	core/checkpoint/history.c \
	core/checkpoint/history.h \
	core/checkpoint/initial.c \
	core/checkpoint/manifest.c \
	core/checkpoint/manifest.h \
	core/checkpoint/pieces.c \
	core/checkpoint/pieces.h \
	core/checkpoint/read.c \
	core/checkpoint/resume.c \
	core/checkpoint/resume.h \
	core/checkpoint/saver.c \
	core/checkpoint/saver.h \
	core/checkpoint/snapshot.c \
	core/checkpoint/snapshot.h \
	core/checkpoint/state.h \
	core/checkpoint/summed.c \
	core/checkpoint/companions.c \
	core/checkpoint/companions.h \
	core/checkpoint/write.c \
	core/checkpoint/write.h \
	core/ports/comm.c \
	core/ports/comm.h \
	core/ports/comm_host.c \
	core/config/changes.c \
	core/config/config.c \
	core/config/config.h \
	core/config/ini.c \
	core/config/options.c \
	core/config/spelling.c \
	core/config/value.c \
	core/ports/device.c \
	core/ports/device.h \
	core/base/dtype.c \
	core/base/loader.c \
	core/base/loader.h \
	core/base/message.c \
	core/base/message.h \
	core/plan/fit.c \
	core/plan/fit.h \
	core/plan/fp8.c \
	core/plan/fp8.h \
	core/plan/keys.c \
	core/plan/linear.c \
	core/plan/memory.c \
	core/plan/plan.c \
	core/plan/rank.c \
	core/plan/rank.h \
	core/plan/seams.c \
	core/plan/spec.c \
	core/plan/spec.h \
	core/ports/storage.c \
	core/ports/storage.h \
	core/ports/trace.c \
	core/train/batches.c \
	core/train/batches.h \
	core/train/executor.c \
	core/train/executor.h \
	core/train/feed.c \
	core/train/feed.h \
	core/train/job.c \
	core/train/job.h \
	core/train/optimizer.c \
	core/train/optimizer.h \
	core/train/order.c \
	core/train/output.c \
	core/train/output.h \
	core/train/pool.c \
	core/train/pool.h \
	core/train/trainer.c \
	core/train/trainer.h
