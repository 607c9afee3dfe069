/* Vector arithmetic that is the same on every instruction set. The including file defines LANES,
 * the types vf, vi and vu, and the few operations that need an intrinsic. */
#pragma once

#include <math.h>
#include <string.h>

#define UNROLL _Pragma("GCC unroll 16")
#define MIN(a, b) ((a) < (b) ? (a) : (b))

INLINE vf splat(float value) { return value - (vf){0}; }
INLINE vi splat_int(int32_t value) { return value + (vi){0}; }
INLINE vf pick(vi mask, vf yes, vf no) { return (vf)((mask & (vi)yes) | (~mask & (vi)no)); }

INLINE vf load(const void *from) {
    vf value;
    memcpy(&value, from, sizeof value);
    return value;
}

INLINE void store(void *to, vf value) { memcpy(to, &value, sizeof value); }

/* Loads `count` floats, which may be more or fewer than a vector holds, and pads with `filler`. */
INLINE vf load_some(const float *from, int count, float filler) {
    if (count >= LANES) return load(from);
    vf value = splat(filler);
    for (int lane = 0; lane < count; lane++) value[lane] = from[lane];
    return value;
}

INLINE void store_some(float *to, int count, vf value) {
    if (count >= LANES) store(to, value);
    else for (int lane = 0; lane < count; lane++) to[lane] = value[lane];
}

INLINE vi splat_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return splat_int(word);
}

INLINE vi lane_ids(void) {
    vi ids;
    UNROLL for (int lane = 0; lane < LANES; lane++) ids[lane] = lane;
    return ids;
}

INLINE vf swap_lanes(vf value, int distance) { return permute(value, lane_ids() ^ distance); }

INLINE float sum_lanes(vf value) {
    UNROLL for (int distance = LANES / 2; distance; distance /= 2) value += swap_lanes(value, distance);
    return value[0];
}

INLINE float max_lanes(vf value) {
    UNROLL for (int distance = LANES / 2; distance; distance /= 2)
        value = larger(value, swap_lanes(value, distance));
    return value[0];
}

/* Rounds to the nearest bf16, ties to even. Works on one float's bits or on a vector of them. */
#define ROUND_TO_BF16(bits) (((bits) + 0x7FFF + ((bits) >> 16 & 1)) & 0xFFFF0000)

/* e^x for x up to 88: a Taylor series on x - n ln 2. Exactly 1 at 0, and exactly 0 below -87. */
INLINE vf exponential(vf x) {
    vi vanishes = x < -87.0f;
    x = larger(x, splat(-87.0f));
    vi n = nearest(x * 1.44269504f);
    vf whole = __builtin_convertvector(n, vf);
    vf rest = fused(whole, splat(2.12194440e-4f), fused(whole, splat(-0.693359375f), x));
    static const float terms[] = {1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1, 1};
    vf series = splat(1.0f / 5040);
    UNROLL for (int i = 0; i < 7; i++) series = fused(series, rest, splat(terms[i]));
    return (vf)(~vanishes & (vi)(series * (vf)((n + 127) << 23)));
}

/* ln x for normal x > 0, as 2 atanh((m - 1) / (m + 1)), which stays accurate near 1. */
INLINE vf logarithm(vf x) {
    vi exponent = ((vi)x - 0x3F3504F3) >> 23; /* leaves m between sqrt(1/2) and sqrt(2) */
    vf m = (vf)((vu)x - ((vu)exponent << 23));
    vf ratio = (m - 1) / (m + 1), series = splat(2.0f / 9);
    UNROLL for (int odd = 7; odd > 0; odd -= 2) series = fused(series, ratio * ratio, splat(2.0f / odd));
    return fused(__builtin_convertvector(exponent, vf), splat(0.693147181f), series * ratio);
}
