check_PROGRAMS += tests/comm_test
tests_comm_test_SOURCES = tests/comm/comm_test.c
tests_comm_test_LDADD = lib/comm/libhost.la lib/watch/libwatch.la $(TEST_LIBS)

check_PROGRAMS += tests/faults_test
tests_faults_test_SOURCES = tests/comm/faults_test.c

check_PROGRAMS += tests/startup_test
tests_startup_test_SOURCES = tests/comm/startup_test.c

if WITH_NCCL
check_PROGRAMS += tests/cuda_monitor_test
tests_cuda_monitor_test_SOURCES = tests/comm/cuda_monitor_test.c plugins/comm/nccl/calls.c \
	plugins/comm/nccl/monitor.c
tests_cuda_monitor_test_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
tests_cuda_monitor_test_LDADD = lib/watch/libwatch.la $(TEST_LIBS)

if WITH_CUDNN
check_PROGRAMS += tests/nccl_test
tests_nccl_test_SOURCES = tests/comm/nccl_test.c
EXTRA_tests_nccl_test_DEPENDENCIES = tests/cuda_emulator/nccl.so
endif
endif
