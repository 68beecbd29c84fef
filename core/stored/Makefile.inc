core_libctrain_la_SOURCES += core/stored/audit.c core/stored/audit.h core/stored/checkpoint.c \
	core/stored/checkpoint.h core/stored/checksums.c core/stored/checksums.h \
	core/stored/companions.c core/stored/companions.h core/stored/files.c core/stored/files.h \
	core/stored/history.c core/stored/history.h core/stored/locate.c core/stored/locate.h \
	core/stored/manifest.c core/stored/manifest.h core/stored/pieces.c core/stored/pieces.h \
	core/stored/stacks.c \
	core/stored/tokenizer.c core/stored/tokenizer.h
