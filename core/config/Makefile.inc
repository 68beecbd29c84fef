core_libctrain_la_SOURCES += core/config/changes.c core/config/config.c core/config/config.h \
	core/config/ini.c core/config/options.c core/config/spelling.c core/config/value.c
