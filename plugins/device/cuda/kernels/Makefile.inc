CUDA_KERNELS = \
	plugins/device/cuda/kernels/adamw.cu \
	plugins/device/cuda/kernels/attention.cu \
	plugins/device/cuda/kernels/blend.cu \
	plugins/device/cuda/kernels/delta_backward.cu \
	plugins/device/cuda/kernels/delta_forward.cu \
	plugins/device/cuda/kernels/delta_rows.cu \
	plugins/device/cuda/kernels/delta_scan.cu \
	plugins/device/cuda/kernels/elementwise.cu \
	plugins/device/cuda/kernels/embed.cu \
	plugins/device/cuda/kernels/epilogues.cu \
	plugins/device/cuda/kernels/experts.cu \
	plugins/device/cuda/kernels/gate.cu \
	plugins/device/cuda/kernels/grouped_gemm.cu \
	plugins/device/cuda/kernels/loss.cu \
	plugins/device/cuda/kernels/nf4.cu \
	plugins/device/cuda/kernels/norm.cu \
	plugins/device/cuda/kernels/norm_backward.cu \
	plugins/device/cuda/kernels/plain_gemm.cu \
	plugins/device/cuda/kernels/quantize.cu \
	plugins/device/cuda/kernels/route.cu \
	plugins/device/cuda/kernels/staging.cu \
	plugins/device/cuda/kernels/sums.cu
CUDA_KERNEL_INCLUDES = \
	plugins/device/cuda/kernels/common.cuh \
	plugins/device/cuda/kernels/delta_chunk.cuh \
	plugins/device/cuda/kernels/delta_product.cuh \
	plugins/device/cuda/kernels/hopper.cuh \
	plugins/device/cuda/kernels/hopper_gemm.cuh \
	plugins/device/cuda/kernels/launch.h \
	plugins/device/cuda/kernels/launch_attention.h \
	plugins/device/cuda/kernels/launch_delta.h \
	plugins/device/cuda/kernels/launch_experts.h \
	plugins/device/cuda/kernels/norm.cuh \
	plugins/device/cuda/kernels/pointwise.cuh \
	plugins/device/cuda/kernels/rounding.cuh \
	plugins/device/cuda/kernels/tensors.cuh \
	plugins/device/cuda/kernels/tiles.cuh

# The host side of a .cu file uses nothing of the C++ run time, so the plugin links as C.
# ptxas's report on each kernel is kept beside the object, and all other messages are shown.
.cu.lo:
	$(AM_V_GEN)$(LIBTOOL) $(AM_V_lt) --tag=CC --mode=compile $(NVCC) -std=c++17 $(CUDA_TARGETS) \
		-forward-unknown-to-host-compiler -fno-exceptions -fno-threadsafe-statics \
		$(patsubst -Werror,-Werror=all-warnings,$(filter -Wall -Wextra -Werror,$(WARNINGS))) \
		-Wno-missing-field-initializers -I$(top_srcdir) -I$(top_srcdir)/core/include $(NVCCFLAGS) -Xptxas=-v \
		-Xfatbin=-compress-all -c -o $@ $< 2>$(@:.lo=.ptxas); \
	status=$$?; grep -v -e '^ptxas info' -e 'bytes stack frame' $(@:.lo=.ptxas) >&2; exit $$status

if WITH_CUDA
CLEANFILES += $(CUDA_KERNELS:.cu=.ptxas) plugins/device/cuda/kernels/all.ptxas
plugins/device/cuda/kernels/all.ptxas: $(CUDA_KERNELS:.cu=.lo)
	$(AM_V_GEN)cat $(CUDA_KERNELS:.cu=.ptxas) >$@.new && mv $@.new $@
endif
