core_libctrain_la_SOURCES += core/ports/comm.c core/ports/comm.h core/ports/comm_host.c \
	core/ports/device.c core/ports/device.h core/ports/storage.c core/ports/storage.h \
	core/ports/trace.c
