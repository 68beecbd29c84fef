# A library, so that the tests can call it too.
noinst_LTLIBRARIES += cli/launch/liblaunch.la
cli_launch_liblaunch_la_SOURCES = cli/launch/host.c cli/launch/internal.h cli/launch/launch.c \
	cli/launch/launch.h cli/launch/place.c cli/launch/slurm.c cli/launch/stop.c
