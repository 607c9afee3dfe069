/* Chooses a row's token, as draft/verify/reference.py defines it. */
#pragma once

#include "vector.h"

/* Integers that order as the floats do. Adding zero makes -0 equal to 0. */
INLINE vi rank(vf values) {
    vi bits = (vi)(values + 0.0f);
    return bits ^ (bits >> 31 & 0x7FFFFFFF);
}

INLINE vu mix(vu bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6B;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35;
    return bits ^ bits >> 16;
}

INLINE vf gumbel(vi ids, const RowIntegers *row) {
    vu bits = mix(mix((vu)ids ^ row->key_a) ^ row->key_b);
    return -logarithm(-logarithm((__builtin_convertvector((vi)(bits >> 9), vf) + 0.5f) * 0x1p-23f));
}

/* A running argmax. Of equal scores, the lowest id wins. */
typedef struct {
    vf scores;
    vi ids;
} Best;

INLINE void consider(Best *best, vf scores, vi ids) {
    vi better = scores > best->scores;
    best->scores = pick(better, scores, best->scores);
    best->ids = (vi)pick(better, (vf)ids, (vf)best->ids);
}

INLINE int winner(const Best *best) {
    int lead = 0;
    for (int lane = 1; lane < LANES; lane++) {
        float score = best->scores[lane], top = best->scores[lead];
        if (score > top || (score == top && best->ids[lane] < best->ids[lead])) lead = lane;
    }
    return best->ids[lead];
}

/* The summed weight of the tokens whose rank reaches the floor. With no weights, their number. */
INLINE float mass(const float *ranks, const float *weights, size_t count, int32_t floor) {
    vf sums[4] = {0};
    for (size_t i = 0; i < count; i += 4 * LANES)
        UNROLL for (int v = 0; v < 4; v++) {
            vf weight = weights ? load(weights + i + v * LANES) : splat(1);
            sums[v] += (vf)((vi)weight & ((vi)load(ranks + i + v * LANES) >= floor));
        }
    return sum_lanes(sums[0] + sums[1] + sums[2] + sums[3]);
}

/* Bisects for the highest floor that keeps `wanted`, which spares sorting the vocabulary. */
INLINE int32_t highest_floor(const float *ranks, const float *weights, size_t count, float wanted) {
    int64_t floor = INT32_MIN;
    for (int64_t step = 1ll << 31; step; step /= 2)
        if (mass(ranks, weights, count, (int32_t)(floor + step)) >= wanted) floor += step;
    return (int32_t)floor;
}

/* The lowest rank that top-k and top-p keep. */
static int32_t truncation(const Choice *job, int row, float peak, float *ranks) {
    const float *logits = job->logits + row * job->stride;
    const RowReals reals = job->reals[row];
    const int top_k = job->integers[row].top_k, vocabulary = job->vocabulary;
    const int by_count = top_k > 0 && top_k < vocabulary, by_mass = reals.top_p < 1;
    const size_t count = PADDED(vocabulary);
    float *weights = ranks + count;
    int32_t floor = INT32_MIN;
    if (!by_count && !by_mass) return floor;
    for (int i = 0; i < (int)count; i += LANES) {
        vf values = load_some(logits + i, vocabulary - i, -INFINITY);
        store(ranks + i, (vf)rank(values));
        if (by_mass) store(weights + i, exponential((values - peak) * reals.sharpness));
    }
    if (by_count) floor = highest_floor(ranks, NULL, count, top_k);
    if (by_mass) { /* at least the peak's own weight of 1, so that a top_p of 0 keeps one token */
        float wanted = fmaxf(reals.top_p * mass(ranks, weights, count, floor), 1);
        int32_t nucleus = highest_floor(ranks, weights, count, wanted);
        if (nucleus > floor) floor = nucleus;
    }
    return floor;
}

static void choose_token(const void *untyped, int row, int thread) {
    const Choice *job = untyped;
    const float *logits = job->logits + row * job->stride;
    const float sharpness = job->reals[row].sharpness;
    const int vocabulary = job->vocabulary;

    Best best = {.scores = splat(-INFINITY)};
    for (int i = 0; i < vocabulary; i += LANES)
        consider(&best, load_some(logits + i, vocabulary - i, -INFINITY), lane_ids() + i);
    int token = winner(&best);
    const float peak = logits[token];

    if (sharpness > 0) {
        int32_t floor = truncation(job, row, peak, job->scratch + thread * 2 * PADDED(vocabulary));
        best = (Best){.scores = splat(-INFINITY)};
        for (int i = 0; i < vocabulary; i += LANES) {
            vf values = load_some(logits + i, vocabulary - i, -INFINITY), scores = (values - peak) * sharpness;
            /* The noise lies between -2.9 and 16.7, so a score 20 below the peak's cannot win. */
            vi contends = (rank(values) >= floor) & (scores > -20.0f);
            if (!any(contends)) continue;
            scores += gumbel(lane_ids() + i, job->integers + row);
            consider(&best, pick(contends, scores, splat(-INFINITY)), lane_ids() + i);
        }
        token = winner(&best);
    }

    vf total = {0};
    for (int i = 0; i < vocabulary; i += LANES)
        total += exponential(load_some(logits + i, vocabulary - i, -INFINITY) - peak);
    job->tokens[row] = token;
    job->logprobs[row] = logits[token] - peak - logf(sum_lanes(total));
}
