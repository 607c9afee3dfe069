/* The operations that need an intrinsic, for AVX-512 with VNNI. */
#pragma once

#define LANES 16
#define TILE_ROWS 12
#define STRIP_VECTORS 4
#define INT8_BIAS 128

typedef float vf __attribute__((vector_size(64)));
typedef int32_t vi __attribute__((vector_size(64)));
typedef uint32_t vu __attribute__((vector_size(64)));

INLINE vf fused(vf a, vf b, vf c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf larger(vf a, vf b) { return _mm512_max_ps(a, b); }
INLINE vi nearest(vf value) { return (vi)_mm512_cvtps_epi32(value); }
INLINE vf permute(vf value, vi lanes) { return _mm512_permutexvar_ps((__m512i)lanes, value); }
INLINE int any(vi mask) { return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask); }
INLINE void store_bytes(void *to, vi codes) { _mm_storeu_si128(to, _mm512_cvtepi32_epi8((__m512i)codes)); }
INLINE vf load_halves(const void *from) { return (vf)((vu)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from)) << 16); }

/* Adds four products to each lane. As assembly, because with the intrinsic gcc copies each sum. */
INLINE vi dot_int8(vi sums, vi weights, vi inputs) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(weights), "v"(inputs));
    return sums;
}
