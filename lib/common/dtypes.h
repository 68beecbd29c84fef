#ifndef LIB_COMMON_DTYPES_H
#define LIB_COMMON_DTYPES_H

#include <ctrain/base.h>

static inline bool is_fp8(ct_dtype dtype) { return dtype == CT_E4M3 || dtype == CT_E5M2; }

#endif
