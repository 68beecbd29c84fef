noinst_LTLIBRARIES += lib/record/librecord.la
lib_record_librecord_la_SOURCES = lib/record/record.h lib/record/record.c
lib_record_librecord_la_LIBADD = $(JANSSON_LIBS)

logplugin_LTLIBRARIES += plugins/log/jsonl/jsonl.la
plugins_log_jsonl_jsonl_la_SOURCES = plugins/log/jsonl/jsonl.c
plugins_log_jsonl_jsonl_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_log_jsonl_jsonl_la_LIBADD = $(LIBCTRAIN) lib/record/librecord.la

logplugin_LTLIBRARIES += plugins/log/tensorboard/tensorboard.la
plugins_log_tensorboard_tensorboard_la_SOURCES = plugins/log/tensorboard/tensorboard.c
plugins_log_tensorboard_tensorboard_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_log_tensorboard_tensorboard_la_LIBADD = $(LIBCTRAIN)

logplugin_LTLIBRARIES += plugins/log/wandb/wandb.la
plugins_log_wandb_wandb_la_SOURCES = plugins/log/wandb/wandb.c
plugins_log_wandb_wandb_la_LDFLAGS = $(PLUGIN_LDFLAGS)
plugins_log_wandb_wandb_la_LIBADD = $(LIBCTRAIN) lib/record/librecord.la
EXTRA_DIST += plugins/log/wandb/companion.py

# The plugin carries its companion's source, as a list of bytes.
CLEANFILES += plugins/log/wandb/companion.inc
$(plugins_log_wandb_wandb_la_OBJECTS): plugins/log/wandb/companion.inc
plugins/log/wandb/companion.inc: plugins/log/wandb/companion.py
	$(AM_V_GEN)$(MKDIR_P) $(@D) && od -An -v -tu1 $< | sed 's/[0-9][0-9]*/&,/g' > $@

ctrain_SOURCES += cli/report.h cli/report.c cli/report_chart.c cli/report_page.c

if WITH_CHECK
check_PROGRAMS += tests/log_test tests/report_test
TESTS += tests/log_test tests/report_test
tests_log_test_SOURCES = tests/log_test.c
tests_log_test_LDADD = $(TEST_LIBS)
tests_report_test_SOURCES = tests/report_test.c
tests_report_test_LDADD = $(TEST_LIBS)
endif

INTEROP_CHECKS += tensorboard_events wandb_offline
EXTRA_DIST += tests/interop/tensorboard_events.py tests/interop/wandb_offline.py
