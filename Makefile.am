# One Makefile for the whole tree: each folder's Makefile.inc adds to the lists below.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -include config.h -I$(top_srcdir)/core/include -I$(top_srcdir) \
	$(JANSSON_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNINGS)

# Every plugin links the same way, and exports one symbol.
PLUGIN_LDFLAGS = -module -avoid-version -shared -Wl,-z,defs -export-symbols-regex '^ctrain_plugin_v'
# For one that is never installed: an -rpath makes libtool build a shared object all the same.
TEST_PLUGIN_LDFLAGS = $(PLUGIN_LDFLAGS) -rpath /nowhere
LIBCTRAIN = core/libctrain.la
CORE_LIBS = lib/common/libcommon.la $(LIBCTRAIN)

plugindir = $(libdir)/ctrain
modelplugindir = $(plugindir)/model
deviceplugindir = $(plugindir)/device
commplugindir = $(plugindir)/comm
strategyplugindir = $(plugindir)/strategy
checkpointplugindir = $(plugindir)/checkpoint
dataplugindir = $(plugindir)/data
storageplugindir = $(plugindir)/storage
logplugindir = $(plugindir)/log
adapterplugindir = $(plugindir)/adapter
optimizerplugindir = $(plugindir)/optimizer
objectiveplugindir = $(plugindir)/objective

modelplugin_LTLIBRARIES =
deviceplugin_LTLIBRARIES =
commplugin_LTLIBRARIES =
strategyplugin_LTLIBRARIES =
checkpointplugin_LTLIBRARIES =
dataplugin_LTLIBRARIES =
storageplugin_LTLIBRARIES =
logplugin_LTLIBRARIES =
adapterplugin_LTLIBRARIES =
optimizerplugin_LTLIBRARIES =
objectiveplugin_LTLIBRARIES =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
check_PROGRAMS =
EXTRA_PROGRAMS =
CLEANFILES =
PHONY_TARGETS =
EXTRA_DIST = LICENSE README.md docs scripts

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = ctrain.pc

include core/Makefile.inc
include lib/Makefile.inc
include plugins/Makefile.inc
include conformance/Makefile.inc
include cli/Makefile.inc
include tests/Makefile.inc
include scripts/Makefile.inc
include bench/Makefile.inc
include examples/Makefile.inc

# The build tree gets a plugin folder beside the library, as an install has.
link_plugins = mkdir -p core/.libs/ctrain/$(1) && for plugin in $($(1)plugin_LTLIBRARIES:.la=.so); \
	do ln -sf "../../../../$${plugin%/*}/.libs/$${plugin\#\#*/}" core/.libs/ctrain/$(1)/; done;
PLUGIN_KINDS = model device comm strategy checkpoint data storage log adapter optimizer objective
all-local:
	@$(foreach kind,$(PLUGIN_KINDS),$(call link_plugins,$(kind)))
	@ln -sfn ../../../duckdb core/.libs/ctrain/duckdb

# Plugins are linked again as they are installed, against the installed library.
$(foreach kind,$(PLUGIN_KINDS),install-$(kind)pluginLTLIBRARIES): install-libLTLIBRARIES

.PHONY: $(PHONY_TARGETS)

# For scripts/lint: the C files of this configuration, and flags that serve them all.
lint-files:
	@echo $(sort $(filter %.c,$(foreach source,$(SOURCES),\
		$(if $(wildcard $(srcdir)/$(source)),$(if $(wildcard $(dir $(source)).deps/*$(basename $(notdir $(source))).P*),$(source))))))
lint-flags:
	@echo -std=gnu11 -fopenmp -I$(abs_builddir) -I$(abs_srcdir) -I$(abs_srcdir)/core/include \
		-D_GNU_SOURCE -include config.h -DSOURCE_FOLDER='""' -DBUILD_FOLDER='""' $(CUDA_CFLAGS) \
		-DBUNDLED_TESTS='""' -DCUDA_ARCH_COUNT=2 \
		$(patsubst -I%,-isystem %,$(OPENBLAS_CFLAGS) $(MPI_CFLAGS) $(CURL_CFLAGS) $(EXPAT_CFLAGS))
.PHONY: lint-files lint-flags
