CUDA_KERNELS += \
	plugins/device/cuda/kernels/attention.cu \
	plugins/device/cuda/kernels/staging.cu
CUDA_KERNEL_INCLUDES += \
	plugins/device/cuda/kernels/launch_attention.h \
	plugins/device/cuda/kernels/tiles.cuh
CUDA_HOST_SOURCES += \
	plugins/device/cuda/attention/attention.c \
	plugins/device/cuda/attention/fused.h \
	plugins/device/cuda/attention/masks.c \
	plugins/device/cuda/attention/masks.h
if WITH_CUDNN
CUDA_HOST_SOURCES += \
	plugins/device/cuda/attention/fused.c \
	plugins/device/cuda/attention/fused_check.c \
	plugins/device/cuda/attention/fused_check.h \
	plugins/device/cuda/attention/fused_form.c \
	plugins/device/cuda/attention/fused_form.h \
	plugins/device/cuda/attention/fused_graphs.c \
	plugins/device/cuda/attention/fused_graphs.h \
	plugins/device/cuda/attention/fused_run.c \
	plugins/device/cuda/attention/fused_run.h \
	plugins/device/cuda/attention/fused_sample.c \
	plugins/device/cuda/attention/fused_sample.h \
	plugins/device/cuda/attention/fused_scratch.c \
	plugins/device/cuda/attention/fused_scratch.h \
	plugins/device/cuda/attention/fused_shape.c \
	plugins/device/cuda/attention/fused_shape.h \
	plugins/device/cuda/attention/graph.c \
	plugins/device/cuda/attention/graph.h
else
CUDA_HOST_SOURCES += plugins/device/cuda/attention/fused_absent.c
endif

EXTRA_DIST += tests/cuda_emulator/cudnn_forms.h
tests/cuda_emulator/cudnn.cc.emulated.o: tests/cuda_emulator/cudnn_forms.h

if WITH_CHECK
if WITH_CUDNN
check_PROGRAMS += tests/cuda_attention_forms_test
TESTS += tests/cuda_attention_forms_test
tests_cuda_attention_forms_test_SOURCES = tests/cuda_attention_forms_test.c tests/cuda_rig.h
tests_cuda_attention_forms_test_LDADD = $(TEST_LIBS)
EXTRA_tests_cuda_attention_forms_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_attention_test
TESTS += tests/cuda_attention_test
tests_cuda_attention_test_SOURCES = tests/cuda_attention_test.c tests/cuda_rig.h
tests_cuda_attention_test_LDADD = $(TEST_LIBS)
EXTRA_tests_cuda_attention_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

# The plugin's choices and graphs, with the real cuDNN.
check_PROGRAMS += tests/cuda_engines_test
TESTS += tests/cuda_engines_test
tests_cuda_engines_test_SOURCES = tests/cuda_engines_test.c \
	plugins/device/cuda/attention/fused_form.c \
	plugins/device/cuda/attention/fused_graphs.c \
	plugins/device/cuda/attention/fused_sample.c \
	plugins/device/cuda/attention/fused_scratch.c \
	plugins/device/cuda/attention/fused_shape.c \
	plugins/device/cuda/attention/graph.c \
	plugins/device/cuda/attention/masks.c \
	plugins/cp/zigzag.c
tests_cuda_engines_test_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS) -DNVCC='"$(NVCC)"'
tests_cuda_engines_test_LDADD = $(TEST_LIBS) $(CUDA_LIBS) -lcudnn -ldl
endif
endif
