core_libctrain_la_SOURCES += core/plan/adapter.c core/plan/adapter.h \
	core/plan/formats.c core/plan/formats.h core/plan/freezing.c core/plan/freezing.h \
	core/plan/arena.c core/plan/arena.h core/plan/axes.c \
	core/plan/chain.c core/plan/chain.h core/plan/keys.c core/plan/layout.c \
	core/plan/layout.h core/plan/mesh.c core/plan/mesh.h core/plan/parameters.c \
	core/plan/objective.c core/plan/objective.h core/plan/optimizer.c core/plan/optimizer.h \
	core/plan/parameters.h core/plan/phases.c core/plan/plan.c core/plan/spec.c \
	core/plan/spec.h core/plan/vocabulary.c core/plan/vocabulary.h
