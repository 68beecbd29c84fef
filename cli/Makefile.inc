bin_PROGRAMS = ctrain
ctrain_SOURCES = cli/arguments.c cli/cli.h cli/console.c cli/console.h cli/main.c cli/run.c cli/run.h
ctrain_LDADD = cli/launch/liblaunch.la conformance/libconformance.la
if WITH_TOKENIZER
ctrain_LDADD += lib/chat/libchat.la $(INGEST_LIBS)
else
ctrain_LDADD += $(DATASET_LIBS)
endif
ctrain_LDADD += $(CORE_LIBS) $(JANSSON_LIBS) -lm

include cli/commands/Makefile.inc
include cli/iobench/Makefile.inc
include cli/launch/Makefile.inc
include cli/plan/Makefile.inc
include cli/report/Makefile.inc

dist_man_MANS = cli/ctrain.1
completiondir = $(datadir)/bash-completion/completions
completion_DATA = cli/completion/ctrain
EXTRA_DIST += cli/completion/ctrain
