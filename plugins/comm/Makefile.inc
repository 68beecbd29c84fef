# What the comm plugins share.
noinst_LTLIBRARIES += lib/watch/libwatch.la lib/comm/libhost.la lib/comm/libtransfer.la
lib_watch_libwatch_la_SOURCES = lib/watch/culprit.c lib/watch/hub.c lib/watch/hub.h \
	lib/watch/socket.c lib/watch/watch.c lib/watch/watch.h lib/watch/wire.c lib/watch/wire.h
lib_comm_libhost_la_SOURCES = lib/comm/host.c lib/comm/host.h lib/comm/reduce.c
lib_comm_libtransfer_la_SOURCES = lib/comm/transfer.c lib/comm/transfer.h
COMM_LIBS = lib/comm/libtransfer.la lib/watch/libwatch.la $(LIBCTRAIN)

commplugin_LTLIBRARIES += plugins/comm/shm/shm.la
plugins_comm_shm_shm_la_SOURCES = plugins/comm/shm/bell.c plugins/comm/shm/collectives.c \
	plugins/comm/shm/exchange.c plugins/comm/shm/shm.c plugins/comm/shm/shm.h
plugins_comm_shm_shm_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_comm_shm_shm_la_LIBADD = lib/comm/libhost.la $(COMM_LIBS)

if WITH_MPI
commplugin_LTLIBRARIES += plugins/comm/mpi/mpi.la
plugins_comm_mpi_mpi_la_SOURCES = plugins/comm/mpi/collectives.c plugins/comm/mpi/link.c \
	plugins/comm/mpi/link.h plugins/comm/mpi/mpi.c
plugins_comm_mpi_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
plugins_comm_mpi_mpi_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_comm_mpi_mpi_la_LIBADD = lib/comm/libhost.la $(COMM_LIBS) $(MPI_LIBS)
endif

if WITH_NCCL
commplugin_LTLIBRARIES += plugins/comm/nccl/nccl.la
plugins_comm_nccl_nccl_la_SOURCES = plugins/comm/nccl/calls.c plugins/comm/nccl/job.h \
	plugins/comm/nccl/monitor.c plugins/comm/nccl/nccl.c plugins/comm/nccl/transfers.c
plugins_comm_nccl_nccl_la_CPPFLAGS = $(AM_CPPFLAGS) $(CUDA_CFLAGS)
plugins_comm_nccl_nccl_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_comm_nccl_nccl_la_LIBADD = $(COMM_LIBS) $(CUDA_LIBS) -lnccl
endif

LAUNCH_FILES = cli/launch.c cli/launch_host.c cli/launch_parts.h cli/launch_place.c \
	cli/launch_slurm.c
ctrain_SOURCES += $(LAUNCH_FILES) cli/check_comm.c

conformance_libconformance_la_LIBADD += lib/comm/libtransfer.la
conformance_libconformance_la_SOURCES += conformance/comm_exercises.c conformance/comm_exercises.h \
	conformance/comm_job.c conformance/comm_job.h conformance/comm_rank.c \
	conformance/comm_special.c

EXTRA_DIST += examples/slurm/train.sbatch tests/support/faults.bash tests/support/two-hosts

if WITH_CHECK
check_PROGRAMS += tests/comm_test tests/launch_test tests/faults_test
TESTS += tests/comm_test tests/launch_test tests/faults_test
tests_launch_test_SOURCES = tests/launch_test.c $(LAUNCH_FILES)
tests_launch_test_LDADD = $(TEST_LIBS)
tests_faults_test_SOURCES = tests/faults_test.c
tests_faults_test_LDADD = $(TEST_LIBS)
tests_comm_test_SOURCES = tests/comm_test.c
tests_comm_test_LDADD = lib/comm/libhost.la lib/watch/libwatch.la $(TEST_LIBS)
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
