check_PROGRAMS += tests/data_tokens_test
tests_data_tokens_test_SOURCES = tests/data/data_tokens_test.c
tests_data_tokens_test_LDADD = lib/megatron/libmegatron.la $(TEST_LIBS)

if WITH_TOKENIZER
check_PROGRAMS += tests/data_sft_test
tests_data_sft_test_SOURCES = tests/data/chats.h tests/data/data_sft_test.c
tests_data_sft_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_formats_test
tests_data_formats_test_SOURCES = tests/data/chats.h tests/data/data_formats_test.c
tests_data_formats_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_preference_test
tests_data_preference_test_SOURCES = tests/data/chats.h tests/data/pairs.h \
	tests/data/data_preference_test.c tests/data/tables.h
tests_data_preference_test_LDADD = lib/chat/libchat.la $(INGEST_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_pair_formats_test
tests_data_pair_formats_test_SOURCES = tests/data/chats.h tests/data/pairs.h \
	tests/data/data_pair_formats_test.c
tests_data_pair_formats_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/added_tokens_test
tests_added_tokens_test_SOURCES = tests/data/chats.h tests/data/added_tokens_test.c
tests_added_tokens_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_piped_test
tests_data_piped_test_SOURCES = tests/data/data_piped_test.c

check_PROGRAMS += tests/data_chat_test
tests_data_chat_test_SOURCES = tests/data/chats.h tests/data/data_chat_test.c
tests_data_chat_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_text_test
tests_data_text_test_SOURCES = tests/data/data_text_test.c
tests_data_text_test_LDADD = $(TOKENIZER_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_tables_test
tests_data_tables_test_SOURCES = tests/data/data_tables_test.c tests/data/tables.h
tests_data_tables_test_LDADD = $(INGEST_LIBS) $(TEST_LIBS)

check_PROGRAMS += tests/data_changes_test
tests_data_changes_test_SOURCES = tests/data/data_changes_test.c tests/data/chats.h \
	tests/data/tables.h
tests_data_changes_test_LDADD = lib/chat/libchat.la $(INGEST_LIBS) $(TEST_LIBS)

if WITH_CURL
check_PROGRAMS += tests/data_hub_test
tests_data_hub_test_SOURCES = tests/data/data_hub_test.c tests/data/tables.h
tests_data_hub_test_LDADD = $(INGEST_LIBS) $(TEST_LIBS)
endif

check_PROGRAMS += tests/saved_tokenizer_test
tests_saved_tokenizer_test_SOURCES = tests/data/saved_tokenizer_test.c

check_PROGRAMS += tests/tokenizer_test
tests_tokenizer_test_SOURCES = tests/data/tokenizer_test.c
tests_tokenizer_test_LDADD = lib/tokenizer/libtokenizer.la $(TEST_LIBS)

check_PROGRAMS += tests/jinja_test
tests_jinja_test_SOURCES = tests/data/jinja_test.c
tests_jinja_test_LDADD = $(CHAT_LIBS) $(TEST_LIBS)
endif
