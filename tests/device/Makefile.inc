check_PROGRAMS += tests/device_test
tests_device_test_SOURCES = tests/device/device_test.c

if WITH_CUDA
check_PROGRAMS += tests/cuda_registers_test
tests_cuda_registers_test_SOURCES = tests/device/cuda_registers_test.c
EXTRA_tests_cuda_registers_test_DEPENDENCIES = plugins/device/cuda/kernels/all.ptxas
endif

if WITH_CUDNN
check_PROGRAMS += tests/cuda_test
tests_cuda_test_SOURCES = tests/device/cuda_test.c tests/device/cuda_rig.h
EXTRA_tests_cuda_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_attention_test
tests_cuda_attention_test_SOURCES = tests/device/cuda_attention_test.c tests/device/cuda_rig.h
EXTRA_tests_cuda_attention_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_attention_forms_test
tests_cuda_attention_forms_test_SOURCES = tests/device/cuda_attention_forms_test.c \
	tests/device/cuda_rig.h
EXTRA_tests_cuda_attention_forms_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_delta_test
tests_cuda_delta_test_SOURCES = tests/device/cuda_delta_test.c tests/device/cuda_rig.h
EXTRA_tests_cuda_delta_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_fusion_test
tests_cuda_fusion_test_SOURCES = tests/device/cuda_fusion_test.c tests/device/cuda_rig.h
EXTRA_tests_cuda_fusion_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_launches_test
tests_cuda_launches_test_SOURCES = tests/device/cuda_launches_test.c tests/device/cuda_rig.h
EXTRA_tests_cuda_launches_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_self_check_test
tests_cuda_self_check_test_SOURCES = tests/device/cuda_self_check_test.c tests/device/cuda_rig.h
EXTRA_tests_cuda_self_check_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

# The plugin's choices and graphs, with the real cuDNN.
check_PROGRAMS += tests/cuda_engines_test
tests_cuda_engines_test_SOURCES = tests/device/cuda_engines_test.c \
	plugins/device/cuda/attention/fused_form.c plugins/device/cuda/attention/fused_graphs.c \
	plugins/device/cuda/attention/fused_sample.c \
	plugins/device/cuda/attention/fused_scratch.c plugins/device/cuda/attention/fused_shape.c \
	plugins/device/cuda/attention/graph.c plugins/device/cuda/attention/masks.c \
	plugins/cp/zigzag.c
tests_cuda_engines_test_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS) -DNVCC='"$(NVCC)"'
tests_cuda_engines_test_LDADD = $(TEST_LIBS) $(CUDA_LIBS) -lcudnn -ldl
endif
