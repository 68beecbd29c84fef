# Small helpers, of which the core, the program and each plugin link a private copy.
noinst_LTLIBRARIES += lib/common/libcommon.la
lib_common_libcommon_la_SOURCES = lib/common/buffer.h lib/common/dtypes.h lib/common/error.h \
	lib/common/folders.c lib/common/folders.h lib/common/python_json.c \
	lib/common/python_json.h lib/common/model_config.h \
	lib/common/rope_magnitude.h lib/common/task.c lib/common/task.h \
	lib/common/text.c lib/common/text.h lib/common/tokenizer_files.h lib/common/utf8.c \
	lib/common/utf8.h lib/common/lock.c lib/common/lock.h lib/common/wait.c lib/common/wait.h \
	lib/common/json.h lib/common/spread.h
lib_common_libcommon_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden
