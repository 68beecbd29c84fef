# Builds each .c file here as a plugin, against an installed ctrain. For one under your own prefix:
#     make PKG_CONFIG_PATH=PREFIX/lib/pkgconfig
export PKG_CONFIG_PATH
CFLAGS ?= -O2 -Wall -Wextra -Wno-missing-field-initializers
PLUGINS = $(patsubst %.c,%.so,$(wildcard *.c))

all: $(PLUGINS)

%.so: %.c
	$(CC) $(CFLAGS) -shared -fPIC -fvisibility=hidden -o $@ $< $$(pkg-config --cflags --libs ctrain) -lm

install: all
	install -m 755 $(PLUGINS) "$$(pkg-config --variable=plugindir ctrain)"

clean:
	rm -f $(PLUGINS)

.PHONY: all install clean
