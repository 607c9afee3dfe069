/* The kernels for AVX-512 with VNNI: Cascade Lake, Ice Lake and later. */
#if defined(__x86_64__)
#include "target.h"
BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")
#include "avx512.h"

#include "attention.h"
#include "choose.h"
#include "linear.h"
#include "quantize.h"
END_TARGET

const Kernels avx512_kernels = KERNELS;
#endif
