ctrain_SOURCES += cli/report/chart.c cli/report/command.c cli/report/page.c cli/report/report.h
