# CT_FEATURE(name, HELP, PROBE, HINT)
# Declares --with-name and the Automake conditional WITH_NAME. PROBE sets ct_found=yes when the
# feature can be built. A missing feature is left out, unless it was asked for.
AC_DEFUN([CT_FEATURE], [
  AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [$2 (default: if found)])], [], [with_$1=check])
  ct_found=no
  AS_IF([test "x$with_$1" != xno], [$3])
  AS_IF([test "$ct_found" = no && test "x$with_$1" != xno && test "x$with_$1" != xcheck],
        [AC_MSG_ERROR([--with-$1 needs $4])])
  have_$1=$ct_found
  AM_CONDITIONAL([WITH_]m4_toupper([$1]), [test "$ct_found" = yes])
  AS_IF([test "$ct_found" = yes],
        [AC_DEFINE([WITH_]m4_toupper([$1]), [1], [Built with $2.])
         ct_line="yes  $2"],
        [ct_line="no   $2: needs $4"])
  ct_summary="$ct_summary
  $ct_line"
])

# CT_PACKAGE_FEATURE(name, HELP, PKG-CONFIG MODULES, HINT)
# The same for libraries that pkg-config knows; sets NAME_CFLAGS and NAME_LIBS.
AC_DEFUN([CT_PACKAGE_FEATURE], [
  CT_FEATURE([$1], [$2], [PKG_CHECK_MODULES(m4_toupper([$1]), [$3], [ct_found=yes], [:])], [$4])
])
