/* The kernels for AVX2 with FMA: Haswell, Zen 1 and later. */
#if defined(__x86_64__)
#include "target.h"
BEGIN_TARGET("avx2,fma")

#define LANES 8
#define TILE_ROWS 4
#define STRIP_VECTORS 2
#define INT8_BIAS 0 /* dot_int8 makes the weights signed again */

typedef float vf __attribute__((vector_size(32)));
typedef int32_t vi __attribute__((vector_size(32)));
typedef uint32_t vu __attribute__((vector_size(32)));

INLINE vf fused(vf a, vf b, vf c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf larger(vf a, vf b) { return _mm256_max_ps(a, b); }
INLINE vi nearest(vf value) { return (vi)_mm256_cvtps_epi32(value); }
INLINE vf permute(vf value, vi lanes) { return _mm256_permutevar8x32_ps(value, (__m256i)lanes); }
INLINE int any(vi mask) { return _mm256_movemask_ps((vf)mask); }
INLINE vf load_halves(const void *from) { return (vf)((vu)_mm256_cvtepu16_epi32(_mm_loadu_si128(from)) << 16); }

INLINE void store_bytes(void *to, vi codes) {
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)codes), _mm256_extracti128_si256((__m256i)codes, 1));
    _mm_storel_epi64(to, _mm_packs_epi16(words, words));
}

/* Adds four products to each lane. vpmaddubsw saturates on full bytes, so the weight gives its sign
 * to the input and keeps its size, which is at most 127. */
INLINE vi dot_int8(vi sums, vi weights, vi inputs) {
    __m256i codes = _mm256_xor_si256((__m256i)weights, _mm256_set1_epi8(-128));
    __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8((__m256i)inputs, codes));
    sums += (vi)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
    __asm__("" : "+x"(sums)); /* or gcc defers the additions, and spills their operands */
    return sums;
}

#include "attention.h"
#include "choose.h"
#include "linear.h"
#include "quantize.h"
END_TARGET

const Kernels avx2_kernels = KERNELS;
#endif
