# CT_CUDA: finds the CUDA toolkit, cuDNN and NCCL. Sets NVCC, CUDA_TARGETS, CUDA_CFLAGS and CUDA_LIBS.
AC_DEFUN([CT_CUDA], [
  AC_ARG_VAR([NVCC], [the CUDA compiler])
  AC_ARG_VAR([NVCCFLAGS], [its flags (default: -O2 -lineinfo)])
  AC_ARG_VAR([CUDA_ARCHS], [GPUs to compile for; newer ones use the last (default: "80 90")])
  : "${NVCCFLAGS=-O2 -lineinfo}" "${CUDA_ARCHS:=80 90}"
  CUDA_TARGETS=
  for ct_arch in $(echo "$CUDA_ARCHS" | sed 's/sm_//g; s/\.//g; s/[[,;]]/ /g'); do
    # Only the target 90a has Hopper's own matrix instructions.
    AS_CASE([$ct_arch], [90], [ct_target=90a], [ct_target=$ct_arch])
    CUDA_TARGETS="$CUDA_TARGETS -gencode=arch=compute_$ct_target,code=sm_$ct_target"
  done
  CUDA_TARGETS="$CUDA_TARGETS -gencode=arch=compute_$ct_arch,code=compute_$ct_arch"
  CT_FEATURE([cuda], [the cuda device], [
    AS_CASE([$with_cuda], [/*], [ct_cuda_path=$with_cuda/bin],
            [ct_cuda_path=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin])
    AC_PATH_PROG([NVCC], [nvcc], [], [$ct_cuda_path])
    AS_IF([test -n "$NVCC"], [
      ct_cuda_home=$(dirname "$(dirname "$(readlink -f "$NVCC")")")
      CUDA_CFLAGS="-isystem $ct_cuda_home/include"
      CUDA_LIBS="-L$ct_cuda_home/lib64 -R$ct_cuda_home/lib64 -lcudart"
      CT_CUDA_LIBRARY([cuda_runtime_api.h], [cudart], [cudaGetDriverEntryPointByVersion])])
    AS_IF([test "$ct_found" = yes], [
      ct_found=no
      CT_CUDA_LIBRARY([cublasLt.h], [cublasLt], [cublasLtCreate])])
    AS_IF([test "$ct_found" = no], [ct_cuda_home=])
  ], [CUDA 12.5 with nvcc and cuBLASLt; name the toolkit with --with-cuda=DIR])
  CT_FEATURE([cudnn], [cuDNN attention], [CT_CUDA_LIBRARY([cudnn.h], [cudnn], [cudnnGetLastErrorString])],
             [CUDA and cuDNN 9])
  CT_FEATURE([nccl], [the nccl comm plugin], [CT_CUDA_LIBRARY([nccl.h], [nccl], [ncclCommSplit])],
             [CUDA and NCCL 2.18])
  AC_SUBST([CUDA_TARGETS])
  AC_SUBST([CUDA_CFLAGS])
  AC_SUBST([CUDA_LIBS])
])

# CT_CUDA_LIBRARY(HEADER, LIBRARY, FUNCTION): sets ct_found=yes if the toolkit has it.
AC_DEFUN([CT_CUDA_LIBRARY], [
  AS_IF([test -n "$ct_cuda_home"], [
    ct_saved_cppflags=$CPPFLAGS ct_saved_ldflags=$LDFLAGS
    CPPFLAGS="$CPPFLAGS $CUDA_CFLAGS" LDFLAGS="$LDFLAGS -L$ct_cuda_home/lib64"
    AC_CHECK_HEADER([$1], [AC_CHECK_LIB([$2], [$3], [ct_found=yes])])
    CPPFLAGS=$ct_saved_cppflags LDFLAGS=$ct_saved_ldflags])
])
