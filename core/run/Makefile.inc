core_libctrain_la_SOURCES += \
	core/run/advice.c core/run/advice.h core/run/directory.c core/run/directory.h \
	core/run/evaluations.c core/run/evaluations.h core/run/experiment.c core/run/experiment.h \
	core/run/export.c core/run/export.h core/run/fit.c core/run/fit.h \
	core/run/job.c core/run/job.h core/run/load.c core/run/load.h \
	core/run/loads.c core/run/loads.h \
	core/run/locks.c core/run/locks.h core/run/output.c core/run/output.h \
	core/run/rank.c core/run/rank.h core/run/rate.c core/run/rate.h \
	core/run/resume.c core/run/resume.h core/run/saver.c core/run/saver.h \
	core/run/best.c core/run/best.h core/run/resumable.c core/run/resumable.h \
	core/run/reference.c core/run/reference.h \
	core/run/reference_file.c core/run/reference_file.h \
	core/run/setup.c core/run/setup.h core/run/tracing.c core/run/tracing.h \
	core/run/trainer.c core/run/trainer.h core/run/validation.c core/run/validation.h
