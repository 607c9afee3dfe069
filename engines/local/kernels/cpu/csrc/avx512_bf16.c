/* The kernels for AVX-512 with VNNI and BF16: Zen 4, Sapphire Rapids and later. */
#if defined(__x86_64__)
#include "target.h"
BEGIN_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,avx512bf16,fma")
#include "avx512.h"

#define DOT_BF16

INLINE void store_halves(void *to, vf rounded) {
    _mm256_storeu_si256(to, _mm512_cvtepi32_epi16((__m512i)((vu)rounded >> 16)));
}

/* Adds two products to each lane. */
INLINE vf dot_bf16(vf sums, vi weights, vi inputs) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
    return sums;
}

#include "attention.h"
#include "choose.h"
#include "linear.h"
#include "quantize.h"
END_TARGET

const Kernels avx512_bf16_kernels = KERNELS;
#endif
