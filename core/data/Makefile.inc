core_libctrain_la_SOURCES += core/data/feed.c core/data/feed.h core/data/order.c \
	core/data/order.h
