ctrain_SOURCES += cli/iobench/command.c cli/iobench/dataset.c cli/iobench/folders.c \
	cli/iobench/generate.c cli/iobench/iobench.h cli/iobench/keys.c cli/iobench/noise.c \
	cli/iobench/read_back.c cli/iobench/report.c cli/iobench/saves.c cli/iobench/shares.c \
	cli/iobench/steps.c cli/iobench/variants.c
