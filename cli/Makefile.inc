bin_PROGRAMS = ctrain
ctrain_LDADD = conformance/libconformance.la $(LIBCTRAIN) $(JANSSON_LIBS) -lm
ctrain_SOURCES = cli/arguments.c cli/cli.h cli/commands.c cli/console.c cli/console.h \
	cli/eval.c cli/launch.h cli/main.c cli/plugins.c cli/run.c cli/run.h cli/train.c cli/verify.c
