ctrain_SOURCES += cli/plan/candidate.c cli/plan/candidate.h cli/plan/command.c cli/plan/estimate.c \
	cli/plan/estimate.h cli/plan/links.c cli/plan/links.h cli/plan/search.c cli/plan/search.h \
	cli/plan/search_output.c
