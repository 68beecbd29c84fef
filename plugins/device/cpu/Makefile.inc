if WITH_OPENBLAS
deviceplugin_LTLIBRARIES += plugins/device/cpu/cpu.la
plugins_device_cpu_cpu_la_SOURCES = \
	plugins/device/cpu/attention.c \
	plugins/device/cpu/cpu.c \
	plugins/device/cpu/cpu.h \
	plugins/device/cpu/delta.c \
	plugins/device/cpu/delta.h \
	plugins/device/cpu/delta_backward.c \
	plugins/device/cpu/delta_chunk.h \
	plugins/device/cpu/delta_forward.c \
	plugins/device/cpu/elementwise.c \
	plugins/device/cpu/embed.c \
	plugins/device/cpu/experts.c \
	plugins/device/cpu/fp8.c \
	plugins/device/cpu/gemm.c \
	plugins/device/cpu/loss.c \
	plugins/device/cpu/machine.c \
	plugins/device/cpu/memory.c \
	plugins/device/cpu/nf4.c \
	plugins/device/cpu/norm.c \
	plugins/device/cpu/optimizer.c \
	plugins/device/cpu/route.c \
	plugins/device/cpu/simd.h \
	plugins/device/cpu/simd_avx2.c \
	plugins/device/cpu/simd_avx512.c \
	plugins/device/cpu/simd_baseline.c \
	plugins/device/cpu/simd_rows.h \
	plugins/device/cpu/simd_tiles.h \
	plugins/device/cpu/simd_vector.h \
	plugins/device/cpu/stream.c
plugins_device_cpu_cpu_la_CFLAGS = $(AM_CFLAGS) $(OPENMP_CFLAGS) $(OPENBLAS_CFLAGS) \
	-fvisibility=hidden -ffp-contract=fast -fno-math-errno
plugins_device_cpu_cpu_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_device_cpu_cpu_la_LIBADD = lib/experts/libexperts.la $(CORE_LIBS) $(OPENBLAS_LIBS) -lm
endif
