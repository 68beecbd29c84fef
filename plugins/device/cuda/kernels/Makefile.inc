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
