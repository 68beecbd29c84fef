CUDA_HOST_SOURCES = \
	plugins/device/cuda/card.c \
	plugins/device/cuda/cuda.c \
	plugins/device/cuda/delta.c \
	plugins/device/cuda/experts.c \
	plugins/device/cuda/fusion.c \
	plugins/device/cuda/gemm.c \
	plugins/device/cuda/gpu.h \
	plugins/device/cuda/lt_gemm.c \
	plugins/device/cuda/lt_gemm.h \
	plugins/device/cuda/notebook.c \
	plugins/device/cuda/notebook.h \
	plugins/device/cuda/operations.c \
	plugins/device/cuda/profile.c \
	plugins/device/cuda/self_check.c \
	plugins/device/cuda/self_check.h \
	plugins/device/cuda/self_check_kernels.c \
	plugins/device/cuda/streams.c \
	plugins/device/cuda/tuning.c \
	plugins/device/cuda/tuning.h
include plugins/device/cuda/kernels/Makefile.inc
include plugins/device/cuda/attention/Makefile.inc

if WITH_CUDA
deviceplugin_LTLIBRARIES += plugins/device/cuda/cuda.la
plugins_device_cuda_cuda_la_SOURCES = $(CUDA_KERNELS) $(CUDA_KERNEL_INCLUDES) $(CUDA_HOST_SOURCES)
plugins_device_cuda_cuda_la_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS) $(XXHASH_CFLAGS)
plugins_device_cuda_cuda_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_device_cuda_cuda_la_LIBADD = conformance/libkernels.la lib/experts/libexperts.la \
	$(CORE_LIBS) $(XXHASH_LIBS) \
	$(CUDA_LIBS) -lcublasLt -ldl -lm
if WITH_CUDNN
plugins_device_cuda_cuda_la_LIBADD += -lcudnn
endif

$(CUDA_KERNELS:.cu=.lo): $(CUDA_KERNEL_INCLUDES) core/include/ctrain/kernels.h lib/experts/waves.h
endif
