noinst_LTLIBRARIES += lib/weight_map/libweight_map.la
lib_weight_map_libweight_map_la_SOURCES = lib/weight_map/weight_map.c lib/weight_map/weight_map.h
lib_weight_map_libweight_map_la_LIBADD = $(JANSSON_LIBS)
