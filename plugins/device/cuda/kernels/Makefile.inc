CUDA_KERNELS += \
	plugins/device/cuda/kernels/adamw.cu \
	plugins/device/cuda/kernels/elementwise.cu \
	plugins/device/cuda/kernels/embed.cu \
	plugins/device/cuda/kernels/loss.cu \
	plugins/device/cuda/kernels/norm.cu \
	plugins/device/cuda/kernels/plain_gemm.cu \
	plugins/device/cuda/kernels/quantize.cu \
	plugins/device/cuda/kernels/sums.cu
CUDA_KERNEL_INCLUDES += \
	plugins/device/cuda/kernels/common.cuh \
	plugins/device/cuda/kernels/launch.h

# The host side of a .cu file uses nothing of the C++ run time, so the plugin links as C.
.cu.lo:
	$(AM_V_GEN)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) -std=c++17 $(CUDA_TARGETS) \
		-forward-unknown-to-host-compiler -fno-exceptions -fno-threadsafe-statics \
		$(patsubst -Werror,-Werror=all-warnings,$(filter -Wall -Wextra -Werror,$(WARNINGS))) \
		-Wno-missing-field-initializers -I$(top_srcdir)/core/include $(NVCCFLAGS) -c -o $@ $<
