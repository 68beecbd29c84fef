# The emulated device is the plugin's own C objects, its kernels compiled as C++, and stand-ins for
# NVIDIA's libraries.
EMULATOR_PARTS = \
	tests/cuda_emulator/blocks.cc \
	tests/cuda_emulator/cublas.cc \
	tests/cuda_emulator/cudnn.cc \
	tests/cuda_emulator/runtime.cc
EMULATOR_INCLUDES = tests/cuda_emulator/cuda_runtime.h tests/cuda_emulator/hopper.h \
	tests/cuda_emulator/mma.h

if WITH_CUDNN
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
		-I$(top_srcdir)/tests/cuda_emulator -I$(top_srcdir) -I$(top_srcdir)/core/include \
		$(CUDA_CFLAGS) \
		-c -o $@ $<

tests/cuda_emulator/cudnn.cc.emulated.o: tests/cuda_emulator/cudnn_forms.h

tests/cuda_emulator/cuda.so: $(emulator_objects) $(emulator_host) conformance/libkernels.la \
		lib/experts/libexperts.la $(CORE_LIBS)
	$(AM_V_GEN)$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-Bsymbolic -o $@ $(emulator_objects) \
		$(subst /cuda_la-,/.libs/cuda_la-,$(emulator_host:.lo=.o)) conformance/.libs/libkernels.a \
		lib/experts/.libs/libexperts.a lib/common/.libs/libcommon.a $(XXHASH_LIBS) -lstdc++ -ldl -lm
endif

# The emulated nccl plugin is the plugin's own objects over a stand-in for NCCL. It links to the
# emulated device, whose streams it uses.
EMULATED_NCCL_PARTS = tests/cuda_emulator/nccl.cc tests/cuda_emulator/nccl_mesh.cc \
	tests/cuda_emulator/nccl_transfers.cc

if WITH_NCCL
if WITH_CUDNN
emulated_nccl_objects = $(EMULATED_NCCL_PARTS:.cc=.emulated.o)
CLEANFILES += $(emulated_nccl_objects) tests/cuda_emulator/nccl.so

$(emulated_nccl_objects): %.emulated.o: %.cc tests/cuda_emulator/nccl_parts.h $(EMULATOR_INCLUDES)
	$(AM_V_GEN)$(MKDIR_P) $(@D) && $(CC) -x c++ -std=c++17 -fPIC -fno-strict-aliasing \
		$(EMULATOR_FLAGS) $(CPPFLAGS) $(CUDA_CFLAGS) -c -o $@ $<

tests/cuda_emulator/nccl.so: $(emulated_nccl_objects) $(plugins_comm_nccl_nccl_la_OBJECTS) \
		$(COMM_LIBS) tests/cuda_emulator/cuda.so
	$(AM_V_GEN)$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -Wl,-Bsymbolic -o $@ \
		$(emulated_nccl_objects) \
		$(subst /nccl_la-,/.libs/nccl_la-,$(plugins_comm_nccl_nccl_la_OBJECTS:.lo=.o)) \
		lib/comm/.libs/libtransfer.a lib/watch/.libs/libwatch.a lib/common/.libs/libcommon.a \
		$(abs_top_builddir)/tests/cuda_emulator/cuda.so -lstdc++ -lm
endif
endif
