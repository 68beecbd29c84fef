core_libctrain_la_SOURCES += core/state/collect.c core/state/collect.h core/state/commit.c \
	core/state/commit.h core/state/fill.c core/state/fill.h \
	core/state/fingerprint.c core/state/fingerprint.h core/state/initial.c \
	core/state/initial.h core/state/match.c core/state/match.h core/state/snapshot.c \
	core/state/snapshot.h core/state/table.c core/state/table.h core/state/write.c \
	core/state/write.h
