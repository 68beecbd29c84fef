check_PROGRAMS += tests/strategies_test
tests_strategies_test_SOURCES = tests/strategy/strategies_test.c

check_PROGRAMS += tests/layouts_test
tests_layouts_test_SOURCES = tests/strategy/layouts_test.c

check_PROGRAMS += tests/tp_test
tests_tp_test_SOURCES = tests/strategy/tp_test.c

check_PROGRAMS += tests/dp_test
tests_dp_test_SOURCES = tests/strategy/dp_test.c

check_PROGRAMS += tests/ep_test
tests_ep_test_SOURCES = tests/strategy/ep_test.c

check_PROGRAMS += tests/pp_test
tests_pp_test_SOURCES = tests/strategy/pp_test.c

check_PROGRAMS += tests/pp_order_test
tests_pp_order_test_SOURCES = tests/strategy/pp_order_test.c
tests_pp_order_test_LDADD = plugins/pp/libparts.la $(TEST_LIBS)

# Flags of its own give zigzag.c an object file apart from the plugin's.
check_PROGRAMS += tests/cp_test
tests_cp_test_SOURCES = tests/strategy/cp_test.c plugins/cp/zigzag.c
tests_cp_test_CPPFLAGS = $(AM_CPPFLAGS)
