bin_PROGRAMS = ctrain
ctrain_LDADD = conformance/libconformance.la $(LIBCTRAIN) $(JANSSON_LIBS) -lm
ctrain_SOURCES = cli/arguments.c cli/cli.h cli/commands.c cli/console.c cli/console.h \
	cli/estimate.c cli/estimate.h cli/eval.c cli/inspect.c cli/launch.h cli/main.c cli/options.c \
	cli/options.h cli/plan.c cli/plugins.c cli/reshard.c cli/run.c cli/run.h cli/search.c \
	cli/seed.c cli/stored.c cli/stored.h cli/train.c cli/verify.c
if WITH_TOKENIZER
ctrain_SOURCES += cli/generate.c cli/sampler.c cli/sampler.h
endif

dist_man_MANS = cli/ctrain.1
completiondir = $(datadir)/bash-completion/completions
completion_DATA = cli/completion/ctrain
EXTRA_DIST += cli/completion/ctrain
