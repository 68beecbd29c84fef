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
plugins_comm_nccl_nccl_la_SOURCES = plugins/comm/nccl/calls.c plugins/comm/nccl/environment.c \
	plugins/comm/nccl/job.h plugins/comm/nccl/memory.c plugins/comm/nccl/memory.h \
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

# The emulated nccl plugin is the plugin's own objects over a stand-in for NCCL. It links to the
# emulated device, whose streams it uses.
EMULATED_NCCL_PARTS = tests/cuda_emulator/nccl.cc tests/cuda_emulator/nccl_mesh.cc \
	tests/cuda_emulator/nccl_transfers.cc
EXTRA_DIST += $(EMULATED_NCCL_PARTS) tests/cuda_emulator/nccl_parts.h

if WITH_CHECK
if WITH_NCCL
if WITH_CUDNN
check_PROGRAMS += tests/nccl_test
TESTS += tests/nccl_test
tests_nccl_test_SOURCES = tests/nccl_test.c
tests_nccl_test_LDADD = $(TEST_LIBS)
EXTRA_tests_nccl_test_DEPENDENCIES = tests/cuda_emulator/nccl.so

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
		lib/comm/.libs/libtransfer.a lib/watch/.libs/libwatch.a \
		$(abs_top_builddir)/tests/cuda_emulator/cuda.so -lstdc++ -lm
endif
endif
endif
