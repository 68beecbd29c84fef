if WITH_TOKENIZER
noinst_LTLIBRARIES += lib/jinja/libjinja.la
lib_jinja_libjinja_la_SOURCES = lib/jinja/evaluate.c lib/jinja/execute.c lib/jinja/filters.c \
	lib/jinja/format.c lib/jinja/inputs.c lib/jinja/jinja.h lib/jinja/layout.c lib/jinja/lexer.c \
	lib/jinja/lists.c lib/jinja/mappings.c lib/jinja/operators.c lib/jinja/parse.c \
	lib/jinja/parse_expression.c lib/jinja/run.h lib/jinja/strings.c lib/jinja/syntax.h \
	lib/jinja/text.c lib/jinja/values.c
lib_jinja_libjinja_la_CFLAGS = $(AM_CFLAGS) $(TOKENIZER_CFLAGS)
endif
