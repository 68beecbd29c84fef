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
