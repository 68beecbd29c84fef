noinst_LTLIBRARIES += conformance/libconformance.la
conformance_libconformance_la_SOURCES = conformance/adapter.c conformance/checkpoint.c \
	conformance/checkpoint_export.c conformance/checkpoint_rig.c \
	conformance/checkpoint_rig.h conformance/comm.c conformance/comm_exercises.c \
	conformance/comm_exercises.h conformance/comm_job.c conformance/comm_job.h \
	conformance/comm_rank.c conformance/comm_special.c conformance/data.c \
	conformance/device.c conformance/device_streams.c conformance/log.c conformance/model.c \
	conformance/objective.c conformance/optimizer.c \
	conformance/schedule.c conformance/storage.c conformance/strategy.c conformance/suite.h \
	conformance/trial.c conformance/trial.h conformance/trial_plan.c
conformance_libconformance_la_LIBADD = conformance/libkernels.la lib/comm/libtransfer.la \
	lib/pipeline/libpipeline.la $(LIBCTRAIN) $(JANSSON_LIBS) -lm

# The kernels' checks use the public headers alone, so that a device can run them on itself.
noinst_LTLIBRARIES += conformance/libkernels.la
conformance_libkernels_la_SOURCES = \
	conformance/device_attention.c \
	conformance/device_attention.h \
	conformance/device_attention_cases.c \
	conformance/device_blend.c \
	conformance/device_delta.c \
	conformance/device_epilogue.c \
	conformance/device_experts.c \
	conformance/device_gate.c \
	conformance/device_gemm.c \
	conformance/device_loss.c \
	conformance/device_loss.h \
	conformance/device_nf4.c \
	conformance/device_norm.c \
	conformance/device_optimizer.c \
	conformance/device_optional.c \
	conformance/device_rig.c \
	conformance/device_rig.h \
	conformance/device_route.c \
	conformance/device_row_loss.c \
	conformance/device_rows.c
