if WITH_MPI
commplugin_LTLIBRARIES += plugins/comm/mpi/mpi.la
plugins_comm_mpi_mpi_la_SOURCES = plugins/comm/mpi/collectives.c plugins/comm/mpi/link.c \
	plugins/comm/mpi/link.h plugins/comm/mpi/mpi.c
plugins_comm_mpi_mpi_la_CPPFLAGS = $(AM_CPPFLAGS) $(MPI_CFLAGS)
plugins_comm_mpi_mpi_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_comm_mpi_mpi_la_LIBADD = lib/comm/libhost.la $(COMM_LIBS) $(CORE_LIBS) $(MPI_LIBS)
endif
