# tests/abi/v1 is release 1's public headers and some of its plugins, byte for byte. It never changes.
# tests/abi/v1.sha256 is what this printed there: find . -type f | LC_ALL=C sort | xargs sha256sum
FROZEN_SOURCE = $(top_srcdir)/tests/abi/v1

# The plugins have rules of their own, as Automake's would put today's tree on the include path.
# The flags that shape the code are release 1's. Warnings are off, as none could be mended.
FROZEN_CPPFLAGS = -I$(FROZEN_SOURCE) -D_GNU_SOURCE -DPACKAGE_VERSION='"1.0.0"'
FROZEN_CFLAGS = -std=gnu11 -pthread -fPIC -fvisibility=hidden -w

tests/abi/frozen/%.o: $(FROZEN_SOURCE)/%.c
	$(AM_V_CC)$(MKDIR_P) $(@D) && $(CC) $(FROZEN_CPPFLAGS) $(frozen_flags) $(CPPFLAGS) \
		$(FROZEN_CFLAGS) $(CFLAGS) -g1 -MD -c -o $@ $<

# The objects of the sources that match a pattern.
frozen_objects = $(patsubst $(FROZEN_SOURCE)/%.c,tests/abi/frozen/%.o,$(wildcard $(FROZEN_SOURCE)/$(1)))

tests/abi/frozen/llama.so: $(call frozen_objects,plugins/model/llama/*.c)
tests/abi/frozen/llama.so: frozen_libs = $(JANSSON_LIBS)
tests/abi/frozen/plugins/model/llama/%.o: frozen_flags = $(JANSSON_CFLAGS)

tests/abi/frozen/cpu.so: $(call frozen_objects,plugins/device/cpu/*.c)
tests/abi/frozen/cpu.so: frozen_libs = $(OPENMP_CFLAGS) $(OPENBLAS_LIBS)
tests/abi/frozen/plugins/device/cpu/%.o: frozen_flags = $(OPENMP_CFLAGS) $(OPENBLAS_CFLAGS) \
	-ffp-contract=fast -fno-math-errno

tests/abi/frozen/dp.so: $(call frozen_objects,plugins/dp/*.c)
tests/abi/frozen/tp.so: $(call frozen_objects,plugins/tp/*.c)
tests/abi/frozen/breadth_first.so: $(call frozen_objects,examples/plugins/breadth_first.c)
tests/abi/frozen/npy.so: $(call frozen_objects,examples/plugins/npy.c)
tests/abi/frozen/replicas.so: $(call frozen_objects,examples/plugins/replicas.c)
tests/abi/frozen/ulysses.so: $(call frozen_objects,examples/plugins/ulysses.c)

FROZEN_NAMES = breadth_first dp llama npy replicas tp ulysses
if WITH_OPENBLAS
FROZEN_NAMES += cpu
endif
FROZEN_PLUGINS = $(FROZEN_NAMES:%=tests/abi/frozen/%.so)

# Without libctrain, so that their references to it have no versions, like those of release 1.
$(FROZEN_PLUGINS):
	$(AM_V_CCLD)$(CC) -shared -pthread $(CFLAGS) $(LDFLAGS) -o $@ $^ $(frozen_libs) -lm

frozen_parts = $(call frozen_objects,*/*/*.c) $(call frozen_objects,*/*/*/*.c)
CLEANFILES += $(FROZEN_PLUGINS) $(frozen_parts) $(frozen_parts:.o=.d)
