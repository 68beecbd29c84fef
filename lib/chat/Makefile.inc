if WITH_TOKENIZER
noinst_LTLIBRARIES += lib/chat/libchat.la
lib_chat_libchat_la_SOURCES = lib/chat/arguments.c lib/chat/chat.c lib/chat/chat.h \
	lib/chat/copies.c lib/chat/encode.c lib/chat/fields.c lib/chat/internal.h lib/chat/omissions.c \
	lib/chat/placeholders.c lib/chat/replies.c lib/chat/sources.c lib/chat/transcript.c \
	lib/chat/trials.c
lib_chat_libchat_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS)
lib_chat_libchat_la_LIBADD = lib/jinja/libjinja.la
CHAT_LIBS = lib/chat/libchat.la lib/tokenizer/libtokenizer.la
endif
