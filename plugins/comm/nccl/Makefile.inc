if WITH_NCCL
commplugin_LTLIBRARIES += plugins/comm/nccl/nccl.la
plugins_comm_nccl_nccl_la_SOURCES = plugins/comm/nccl/calls.c plugins/comm/nccl/environment.c \
	plugins/comm/nccl/job.h plugins/comm/nccl/memory.c plugins/comm/nccl/memory.h \
	plugins/comm/nccl/monitor.c plugins/comm/nccl/nccl.c plugins/comm/nccl/transfers.c
plugins_comm_nccl_nccl_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
plugins_comm_nccl_nccl_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_comm_nccl_nccl_la_LIBADD = $(COMM_LIBS) $(CORE_LIBS) $(CUDA_LIBS) -lnccl
endif
