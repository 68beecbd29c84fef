core_libctrain_la_SOURCES += core/base/base.c core/base/dtype.c core/base/loader.c \
	core/base/loader.h core/base/message.c core/base/message.h core/base/text.c \
	core/base/text.h
