AC_PREREQ([2.69])
AC_INIT([ctrain], [2.0.0])

# Autoconf clears away core dumps by name, and would trip over the folder core/.
rm() {
  for ct_word; do shift; test "$ct_word" = core || set -- "$@" "$ct_word"; done
  command rm "$@"
}

AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-pax -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
AC_OPENMP
LT_INIT([disable-static dlopen])
PKG_PROG_PKG_CONFIG

PKG_CHECK_MODULES([INIH], [inih])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([XXHASH], [libxxhash >= 0.8])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
WARNINGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla"
WARNINGS="$WARNINGS -Wno-missing-field-initializers"
AS_IF([test "x$enable_werror" = xyes], [WARNINGS="$WARNINGS -Werror"])
AC_SUBST([WARNINGS])

CT_PACKAGE_FEATURE([openblas], [the cpu device], [openblas], [OpenBLAS])
CT_CUDA
CT_PACKAGE_FEATURE([mpi], [the mpi comm plugin], [ompi-c], [Open MPI])
CT_PACKAGE_FEATURE([tokenizer], [the tokenizer, with the text, sft and preference data plugins],
                   [libpcre2-8 libutf8proc zlib libzstd], [PCRE2, utf8proc, zlib and zstd])
CT_PACKAGE_FEATURE([libzip], [the torch checkpoint format], [libzip], [libzip])
CT_PACKAGE_FEATURE([curl], [hf storage], [libcurl >= 7.75], [libcurl 7.75])
CT_PACKAGE_FEATURE([yaml], [the cards of data sets on the Hub], [yaml-0.1], [libyaml])
CT_FEATURE([expat], [s3 storage],
           [AS_IF([test "$have_curl" = yes], [PKG_CHECK_MODULES([EXPAT], [expat zlib], [ct_found=yes], [:])])],
           [expat, zlib and libcurl])
CT_PACKAGE_FEATURE([check], [the tests], [check >= 0.15], [Check])

AC_CONFIG_FILES([Makefile ctrain.pc])
AC_OUTPUT
AC_MSG_NOTICE([ctrain $PACKAGE_VERSION will be built with:$ct_summary])
