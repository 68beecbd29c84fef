core_libctrain_la_SOURCES += core/state/export.c core/state/export.h \
	core/state/growth.c core/state/growth.h core/state/merge.c core/state/merge.h \
	core/state/nf4.c core/state/nf4.h core/state/start.c core/state/start.h \
	core/state/view.c core/state/view.h core/state/weights.c core/state/weights.h \
	core/state/carried.c core/state/carried.h \
	core/state/collect.c core/state/collect.h core/state/commit.c \
	core/state/commit.h core/state/fill.c core/state/fill.h \
	core/state/fingerprint.c core/state/fingerprint.h core/state/initial.c \
	core/state/initial.h core/state/match.c core/state/match.h core/state/snapshot.c \
	core/state/snapshot.h core/state/table.c core/state/table.h core/state/write.c \
	core/state/write.h
