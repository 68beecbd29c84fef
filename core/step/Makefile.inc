core_libctrain_la_SOURCES += core/step/balance.c core/step/balance.h \
	core/step/batches.c core/step/batches.h core/step/defaults.c \
	core/step/defaults.h core/step/executor.c core/step/executor.h core/step/fp8.c \
	core/step/fp8.h core/step/gradients.c core/step/gradients.h core/step/linear.c \
	core/step/linear.h core/step/operations.c core/step/operations.h core/step/pool.c \
	core/step/pool.h core/step/scorer.c core/step/scorer.h \
	core/step/assembly.c core/step/assembly.h core/step/dealing.c core/step/dealing.h \
	core/step/judge.c core/step/judge.h core/step/scores.c core/step/scores.h \
	core/step/unpacker.c core/step/unpacker.h core/step/update.c core/step/update.h
