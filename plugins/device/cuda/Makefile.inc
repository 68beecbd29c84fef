CUDA_KERNELS = \
	plugins/device/cuda/kernels/adamw.cu \
	plugins/device/cuda/kernels/attention.cu \
	plugins/device/cuda/kernels/elementwise.cu \
	plugins/device/cuda/kernels/embed.cu \
	plugins/device/cuda/kernels/loss.cu \
	plugins/device/cuda/kernels/norm.cu \
	plugins/device/cuda/kernels/plain_gemm.cu \
	plugins/device/cuda/kernels/quantize.cu \
	plugins/device/cuda/kernels/staging.cu \
	plugins/device/cuda/kernels/sums.cu
CUDA_KERNEL_INCLUDES = \
	plugins/device/cuda/kernels/common.cuh \
	plugins/device/cuda/kernels/launch.h \
	plugins/device/cuda/kernels/tiles.cuh

if WITH_CUDA
deviceplugin_LTLIBRARIES += plugins/device/cuda/cuda.la
plugins_device_cuda_cuda_la_SOURCES = $(CUDA_KERNELS) $(CUDA_KERNEL_INCLUDES) \
	plugins/device/cuda/attention.c \
	plugins/device/cuda/card.c \
	plugins/device/cuda/cuda.c \
	plugins/device/cuda/fused.h \
	plugins/device/cuda/gemm.c \
	plugins/device/cuda/gpu.h \
	plugins/device/cuda/operations.c \
	plugins/device/cuda/profile.c \
	plugins/device/cuda/streams.c \
	plugins/device/cuda/tasks.c \
	plugins/device/cuda/tuning.c \
	plugins/device/cuda/tuning.h
plugins_device_cuda_cuda_la_CFLAGS = $(AM_CFLAGS) $(CUDA_CFLAGS)
plugins_device_cuda_cuda_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_device_cuda_cuda_la_LIBADD = $(LIBCTRAIN) $(CUDA_LIBS) -lcublasLt -ldl -lm
if WITH_CUDNN
plugins_device_cuda_cuda_la_SOURCES += \
	plugins/device/cuda/fused.c \
	plugins/device/cuda/fused_graphs.c \
	plugins/device/cuda/fused_graphs.h \
	plugins/device/cuda/fused_shape.c \
	plugins/device/cuda/fused_shape.h \
	plugins/device/cuda/graph.c \
	plugins/device/cuda/graph.h
plugins_device_cuda_cuda_la_LIBADD += -lcudnn
else
plugins_device_cuda_cuda_la_SOURCES += plugins/device/cuda/fused_absent.c
endif

$(CUDA_KERNELS:.cu=.lo): $(CUDA_KERNEL_INCLUDES) core/include/ctrain/kernels.h
endif

# The host side of a .cu file uses nothing of the C++ run time, so the plugin links as C.
.cu.lo:
	$(AM_V_GEN)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) -std=c++17 $(CUDA_TARGETS) \
		-forward-unknown-to-host-compiler -fno-exceptions -fno-threadsafe-statics \
		$(patsubst -Werror,-Werror=all-warnings,$(filter -Wall -Wextra -Werror,$(WARNINGS))) \
		-Wno-missing-field-initializers -I$(top_srcdir)/core/include $(NVCCFLAGS) -c -o $@ $<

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
tests_cuda_test_SOURCES = tests/cuda_test.c
tests_cuda_test_LDADD = $(TEST_LIBS)
EXTRA_tests_cuda_test_DEPENDENCIES = tests/cuda_emulator/cuda.so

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

tests/cuda_emulator/cuda.so: $(emulator_objects) $(emulator_host) $(LIBCTRAIN)
	$(AM_V_GEN)$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-Bsymbolic -o $@ $(emulator_objects) \
		$(subst cuda/cuda_la-,cuda/.libs/cuda_la-,$(emulator_host:.lo=.o)) -lstdc++ -ldl -lm
endif
endif

if WITH_CHECK
if WITH_NCCL
check_PROGRAMS += tests/cuda_monitor_test
TESTS += tests/cuda_monitor_test
tests_cuda_monitor_test_SOURCES = tests/cuda_monitor_test.c plugins/comm/nccl/calls.c \
	plugins/comm/nccl/monitor.c
tests_cuda_monitor_test_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
tests_cuda_monitor_test_LDADD = lib/watch/libwatch.la $(TEST_LIBS)
endif
endif

# A folder to carry to a GPU host that has no network or compiler.
BUNDLE = ctrain-bundle
bundled_tests = $(filter tests/comm_test% tests/cuda_test% tests/device_test%,$(check_PROGRAMS))
PHONY_TARGETS += bundle
EXTRA_DIST += bench/gpu bench/gpu_runs.py bench/gpu_torch.py
bundle: all
	$(MAKE) $(AM_MAKEFLAGS) $(bundled_tests)
	$(top_srcdir)/scripts/bundle '$(BUNDLE)' $(bundled_tests)

if WITH_CHECK
if WITH_OPENBLAS
check_PROGRAMS += tests/bundle_test
TESTS += tests/bundle_test
tests_bundle_test_SOURCES = tests/bundle_test.c
tests_bundle_test_LDADD = $(TEST_LIBS)
endif
endif
