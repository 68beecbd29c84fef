ctrain_SOURCES += cli/commands/check_comm.c cli/commands/convert_config.c cli/commands/eval.c \
	cli/commands/eval.h cli/commands/export.c cli/commands/figures.c cli/commands/figures.h \
	cli/commands/inspect.c cli/commands/list.c cli/commands/options.c cli/commands/options.h \
	cli/commands/picotron_config.c cli/commands/picotron_config.h cli/commands/plugins.c \
	cli/commands/marked_text.c cli/commands/marked_text.h cli/commands/preview.c \
	cli/commands/reshard.c cli/commands/seed.c cli/commands/stored.c cli/commands/stored.h \
	cli/commands/ties.c cli/commands/ties.h cli/commands/train.c cli/commands/verify.c
if WITH_TOKENIZER
ctrain_SOURCES += cli/commands/generate.c cli/commands/sampler.c cli/commands/sampler.h \
	cli/commands/continuation.c cli/commands/continuation.h cli/commands/conversation.c \
	cli/commands/conversation.h cli/commands/tokenize.c \
	cli/commands/choices.c cli/commands/questions.c cli/commands/questions.h
endif
