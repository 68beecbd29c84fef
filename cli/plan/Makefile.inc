ctrain_SOURCES += cli/plan/command.c cli/plan/estimate.c cli/plan/estimate.h cli/plan/search.c
