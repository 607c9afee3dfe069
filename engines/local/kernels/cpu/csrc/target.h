/* Compiles the rest of a file for an instruction set that the build machine need not have. */
#pragma once

#include <immintrin.h>
#include <math.h>
#include <string.h>

#include "kernels.h"

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

#define INLINE static inline __attribute__((always_inline))
#define KERNELS {quantize_panel, prepare_row, multiply_panel, store_head, attend, choose_token}
