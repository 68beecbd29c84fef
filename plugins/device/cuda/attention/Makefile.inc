CUDA_KERNELS += \
	plugins/device/cuda/kernels/attention.cu \
	plugins/device/cuda/kernels/staging.cu
CUDA_KERNEL_INCLUDES += \
	plugins/device/cuda/kernels/launch_attention.h \
	plugins/device/cuda/kernels/tiles.cuh
CUDA_HOST_SOURCES += \
	plugins/device/cuda/attention/attention.c \
	plugins/device/cuda/attention/fused.h
if WITH_CUDNN
CUDA_HOST_SOURCES += \
	plugins/device/cuda/attention/fused.c \
	plugins/device/cuda/attention/fused_graphs.c \
	plugins/device/cuda/attention/fused_graphs.h \
	plugins/device/cuda/attention/fused_shape.c \
	plugins/device/cuda/attention/fused_shape.h \
	plugins/device/cuda/attention/graph.c \
	plugins/device/cuda/attention/graph.h
else
CUDA_HOST_SOURCES += plugins/device/cuda/attention/fused_absent.c
endif

if WITH_CHECK
if WITH_CUDNN
check_PROGRAMS += tests/cuda_attention_test
TESTS += tests/cuda_attention_test
tests_cuda_attention_test_SOURCES = tests/cuda_attention_test.c tests/cuda_rig.h
tests_cuda_attention_test_LDADD = $(TEST_LIBS)
EXTRA_tests_cuda_attention_test_DEPENDENCIES = tests/cuda_emulator/cuda.so
endif
endif
