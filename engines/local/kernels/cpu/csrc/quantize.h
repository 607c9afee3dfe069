/* Rounds a matrix to int8, as kernels/quantize.py defines it, straight into the packed layout. */
#pragma once

#include "linear.h"

INLINE void load_mixed(const Quantize *job, const uint8_t *row, int g, vf group[VECTORS]) {
    UNROLL for (int v = 0; v < VECTORS; v++) {
        int i = g * GROUP + v * LANES;
        group[v] = job->format == BF16 ? load_halves(row + i * 2) : load(row + i * 4);
    }
    hadamard(group);
}

static void quantize_panel(const void *untyped, int panel, int thread) {
    const Quantize *job = untyped;
    const int share = PANEL / job->parts, bytes = GROUP / PLANES * PANEL;
    const size_t plane = (size_t)job->panels * job->groups * bytes;
    for (int column = 0; column < PANEL; column++) {
        int output = MIN(panel * share + column % share, job->outputs - 1); /* padding is never stored */
        size_t index = (size_t)(column / share) * job->outputs + output;
        const uint8_t *row = job->source + index * job->groups * GROUP * job->format;
        vf group[VECTORS], peaks = splat(1e-30f);
        for (int g = 0; g < job->groups; g++) {
            load_mixed(job, row, g, group);
            UNROLL for (int v = 0; v < VECTORS; v++) peaks = larger(peaks, (vf)((vi)group[v] & 0x7FFFFFFF));
        }
        const float scale = max_lanes(peaks) / 127;
        job->scales[panel * PANEL + column] = scale / GROUP; /* the mixing, done twice, multiplies by GROUP */
        for (int g = 0; g < job->groups; g++) {
            uint32_t words[PLANES][GROUP / PLANES / 4];
            load_mixed(job, row, g, group);
            UNROLL for (int v = 0; v < VECTORS; v++) store_bytes((int8_t *)words + v * LANES, nearest(group[v] * (1 / scale)));
            uint8_t *to = job->packed + ((size_t)panel * job->groups + g) * bytes + column * 4;
            UNROLL for (int p = 0; p < PLANES; p++)
                UNROLL for (int unit = 0; unit < bytes / UNIT; unit++)
                    *(uint32_t *)(to + p * plane + unit * UNIT) = words[p][unit] ^ 0x80808080;
        }
    }
}
