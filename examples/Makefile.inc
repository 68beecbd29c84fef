# The examples and the docs are installed side by side, as they lie here.
example_files = $(patsubst $(srcdir)/%,%,$(wildcard $(addprefix $(srcdir)/, README.md docs/*.* \
	examples/*.ini examples/*.jsonl examples/*/*.ini examples/*/*.sbatch examples/plugins/*.c \
	examples/plugins/Makefile)))
EXTRA_DIST += $(example_files)

install-data-local:
	@for file in $(example_files); do \
		$(MKDIR_P) "$(DESTDIR)$(docdir)/$$(dirname $$file)" && \
		$(INSTALL_DATA) $(srcdir)/$$file "$(DESTDIR)$(docdir)/$$file" || exit 1; \
	done

uninstall-local:
	rm -f $(foreach file,$(example_files),"$(DESTDIR)$(docdir)/$(file)")

include examples/plugins/Makefile.inc
