CUDA_KERNELS =
CUDA_KERNEL_INCLUDES =
CUDA_HOST_SOURCES = \
	plugins/device/cuda/card.c \
	plugins/device/cuda/cuda.c \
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
plugins_device_cuda_cuda_la_LIBADD = conformance/libkernels.la $(LIBCTRAIN) $(XXHASH_LIBS) \
	$(CUDA_LIBS) -lcublasLt -ldl -lm
if WITH_CUDNN
plugins_device_cuda_cuda_la_LIBADD += -lcudnn
endif

$(CUDA_KERNELS:.cu=.lo): $(CUDA_KERNEL_INCLUDES) core/include/ctrain/kernels.h
endif

# The emulated device is the plugin's own C objects, its kernels compiled as C++, and stand-ins for
# NVIDIA's libraries.
EMULATOR_PARTS = \
	tests/cuda_emulator/blocks.cc \
	tests/cuda_emulator/cublas.cc \
	tests/cuda_emulator/cudnn.cc \
	tests/cuda_emulator/runtime.cc
EMULATOR_INCLUDES = tests/cuda_emulator/cuda_runtime.h tests/cuda_emulator/mma.h
EXTRA_DIST += $(EMULATOR_PARTS) $(EMULATOR_INCLUDES)

if WITH_CHECK
if WITH_CUDNN
check_PROGRAMS += tests/cuda_test
TESTS += tests/cuda_test
tests_cuda_test_SOURCES = tests/cuda_test.c tests/cuda_rig.h
tests_cuda_test_LDADD = $(TEST_LIBS)
EXTRA_tests_cuda_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

check_PROGRAMS += tests/cuda_self_check_test
TESTS += tests/cuda_self_check_test
tests_cuda_self_check_test_SOURCES = tests/cuda_self_check_test.c tests/cuda_rig.h
tests_cuda_self_check_test_LDADD = $(TEST_LIBS)
EXTRA_tests_cuda_self_check_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

# Under the sanitizers it takes minutes. To check the kernels with them, in a build that has them:
#     make check EMULATOR_FLAGS='$(CFLAGS)'
EMULATOR_FLAGS = -O2 -g1
emulator_objects = $(addsuffix .emulated.o,$(CUDA_KERNELS) $(EMULATOR_PARTS))
emulator_host = $(filter-out $(CUDA_KERNELS:.cu=.lo),$(plugins_device_cuda_cuda_la_OBJECTS))
CLEANFILES += $(emulator_objects) tests/cuda_emulator/cuda.so

$(emulator_objects): %.emulated.o: % $(EMULATOR_INCLUDES) $(CUDA_KERNEL_INCLUDES) \
		core/include/ctrain/kernels.h
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CC) -x c++ -std=c++17 -fPIC -fno-strict-aliasing \
		$(EMULATOR_FLAGS) -Wp,-U_FORTIFY_SOURCE -fcf-protection=none \
		-I$(top_srcdir)/tests/cuda_emulator -I$(top_srcdir)/core/include $(CUDA_CFLAGS) \
		-c -o $@ $<

tests/cuda_emulator/cuda.so: $(emulator_objects) $(emulator_host) conformance/libkernels.la \
		$(LIBCTRAIN)
	$(AM_V_GEN)$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-Bsymbolic -o $@ $(emulator_objects) \
		$(subst /cuda_la-,/.libs/cuda_la-,$(emulator_host:.lo=.o)) conformance/.libs/libkernels.a \
		$(XXHASH_LIBS) -lstdc++ -ldl -lm
endif
endif
