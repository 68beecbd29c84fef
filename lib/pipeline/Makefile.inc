noinst_LTLIBRARIES += lib/pipeline/libpipeline.la
lib_pipeline_libpipeline_la_SOURCES = lib/pipeline/order.c lib/pipeline/pipeline.h \
	lib/pipeline/placement.c lib/pipeline/simulation.c lib/pipeline/transfers.c
