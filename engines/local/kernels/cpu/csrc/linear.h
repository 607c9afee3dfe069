/* Matrix products, with the norm before them and the residual or the gate after them fused in. */
#pragma once

#include "vector.h"

#define VECTORS (GROUP / LANES)
#define AHEAD 1024 /* bytes that each plane is prefetched ahead of its use */

/* ---- Before the product: normalise a row, and round it to the weights' format. */

INLINE void hadamard(vf group[VECTORS]) {
    UNROLL for (int distance = 1; distance < LANES; distance *= 2) {
        vf sign = pick((lane_ids() & distance) != 0, splat(-1), splat(1));
        UNROLL for (int v = 0; v < VECTORS; v++) group[v] = fused(group[v], sign, swap_lanes(group[v], distance));
    }
    UNROLL for (int distance = 1; distance < VECTORS; distance *= 2)
        UNROLL for (int v = 0; v < VECTORS; v++)
            if (!(v & distance)) {
                vf first = group[v], second = group[v + distance];
                group[v] = first + second;
                group[v + distance] = first - second;
            }
}

INLINE void encode_group(vf group[VECTORS], CodedInputs *to, int row) {
    hadamard(group);
    vf peaks = splat(1e-30f);
    UNROLL for (int v = 0; v < VECTORS; v++) peaks = larger(peaks, (vf)((vi)group[v] & 0x7FFFFFFF));
    float peak = max_lanes(peaks);
    vi total = {0};
    UNROLL for (int v = 0; v < VECTORS; v++) {
        vi codes = nearest(group[v] * (127 / peak));
        store_bytes(&to->codes[row][v * LANES], codes);
        total += codes;
    }
    to->scales[row] = peak / 127;
    to->biases[row] = -INT8_BIAS * (int32_t)sum_lanes(__builtin_convertvector(total, vf));
}

INLINE void copy_group(const vf group[VECTORS], PlainInputs *to, int row, int format) {
    UNROLL for (int v = 0; v < VECTORS; v++) {
        vf value = format == BF16 ? (vf)ROUND_TO_BF16((vu)group[v]) : group[v];
#ifdef DOT_BF16
        if (format == BF16) {
            store_halves(&to->halves[row][v * LANES], value);
            continue;
        }
#endif
        store(&to->reals[row][v * LANES], value);
    }
}

static void prepare_row(const void *untyped, int row, int thread) {
    const Linear *job = untyped;
    const int inputs = job->inputs;
    const float *x = job->x + (size_t)row * inputs;
    float shrink = 1;
    if (job->norm) {
        vf squares = {0};
        for (int i = 0; i < inputs; i += LANES) {
            vf value = load_some(x + i, inputs - i, 0);
            squares = fused(value, value, squares);
        }
        shrink = 1 / sqrtf(sum_lanes(squares) / inputs + job->epsilon);
    }
    for (int g = 0; g < job->groups; g++) {
        vf group[VECTORS];
        UNROLL for (int v = 0; v < VECTORS; v++) {
            int i = g * GROUP + v * LANES;
            group[v] = load_some(x + i, inputs - i, 0);
            if (job->norm) group[v] = group[v] * shrink * load_some(job->norm + i, inputs - i, 0);
        }
        size_t slot = (size_t)(row / BAND) * job->groups + g;
        if (job->format == INT8) encode_group(group, (CodedInputs *)job->prepared + slot, row % BAND);
        else copy_group(group, (PlainInputs *)job->prepared + slot, row % BAND, job->format);
    }
}

/* ---- The product. A tile is up to TILE_ROWS rows by two vectors of outputs, held in registers. */

typedef struct {
    const uint8_t *weights; /* in the first plane */
    size_t plane;           /* bytes from one plane to the next */
    const void *inputs;     /* the band's first group */
    int row, groups;        /* the tile's first row within the band */
    float *sums;            /* [rows, PANEL] */
    /* With several bands, the later ones find the panel in cache. So that memory is not idle
     * meanwhile, each fetches a share of the next panel: every `fetch_step`th line from `fetch`. */
    int fetch, fetch_step;
} Tile;

INLINE void fetch_next_panel(const Tile *tile, const uint8_t *weights, int bytes) {
    const uint8_t *next = weights + (size_t)tile->groups * bytes;
    for (int line = tile->fetch; line < bytes / 64; line += tile->fetch_step)
        UNROLL for (int p = 0; p < PLANES; p++) __builtin_prefetch(next + p * tile->plane + line * 64, 0, 2);
}

INLINE void load_unit(const uint8_t *weights, vi pair[2]) {
    UNROLL for (int line = 0; line < 2 * LANES * 4; line += 64) __builtin_prefetch(weights + AHEAD + line);
    pair[0] = (vi)load(weights);
    pair[1] = (vi)load(weights + LANES * 4);
}

INLINE void multiply_coded(const Tile *tile, const int rows) {
    const int bytes = GROUP / PLANES * PANEL;
    const CodedInputs *inputs = tile->inputs;
    const uint8_t *weights = tile->weights;
    const size_t plane = tile->plane;
    const int first = tile->row;
    float *sums = tile->sums;
    UNROLL for (int r = 0; r < rows; r++) memset(sums + r * PANEL, 0, 2 * sizeof(vf));
    for (int g = tile->groups; g; g--, inputs++, weights += bytes) {
        fetch_next_panel(tile, weights, bytes);
        vi exact[TILE_ROWS][2], pair[2];
        UNROLL for (int r = 0; r < rows; r++) exact[r][0] = exact[r][1] = splat_int(inputs->biases[first + r]);
        _Pragma("GCC unroll 1") for (int unit = 0; unit < bytes / UNIT; unit++)
            UNROLL for (int p = 0; p < PLANES; p++) {
                load_unit(weights + p * plane + unit * UNIT, pair);
                UNROLL for (int r = 0; r < rows; r++) {
                    vi four = splat_word(&inputs->codes[first + r][p * (GROUP / PLANES) + unit * 4]);
                    UNROLL for (int v = 0; v < 2; v++) exact[r][v] = dot_int8(exact[r][v], pair[v], four);
                }
            }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < 2; v++) {
                float *sum = sums + r * PANEL + v * LANES;
                vf part = __builtin_convertvector(exact[r][v], vf);
                store(sum, fused(part, splat(inputs->scales[first + r]), load(sum)));
            }
    }
}

/* Adds one unit's products for one row. `at` is the unit's first input within the group. */
INLINE void add_unit(vf sums[2], const vi pair[2], const PlainInputs *inputs, int row, int at, int format) {
    const float *x = &inputs->reals[row][at];
    UNROLL for (int v = 0; v < 2; v++) {
        if (format == FP32) {
            sums[v] = fused((vf)pair[v], splat(x[0]), sums[v]);
            continue;
        }
#ifdef DOT_BF16
        sums[v] = dot_bf16(sums[v], pair[v], splat_word(&inputs->halves[row][at]));
#else
        sums[v] = fused((vf)((vu)pair[v] << 16), splat(x[0]), sums[v]);
        sums[v] = fused((vf)((vu)pair[v] & 0xFFFF0000), splat(x[1]), sums[v]);
#endif
    }
}

INLINE void multiply_plain(const Tile *tile, const int rows, const int format) {
    const int bytes = GROUP / PLANES * PANEL * format;
    const PlainInputs *inputs = tile->inputs;
    const uint8_t *weights = tile->weights;
    vf sums[TILE_ROWS][2];
    UNROLL for (int r = 0; r < rows; r++) sums[r][0] = sums[r][1] = splat(0);
    for (int g = tile->groups; g; g--, inputs++, weights += bytes) {
        fetch_next_panel(tile, weights, bytes);
        _Pragma("GCC unroll 1") for (int unit = 0; unit < bytes / UNIT; unit++)
            _Pragma("GCC unroll 1") for (int p = 0; p < PLANES; p++) {
                vi pair[2];
                load_unit(weights + p * tile->plane + unit * UNIT, pair);
                int at = p * (GROUP / PLANES) + unit * (4 / format);
                UNROLL for (int r = 0; r < rows; r++) add_unit(sums[r], pair, inputs, tile->row + r, at, format);
            }
    }
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int v = 0; v < 2; v++) store(tile->sums + r * PANEL + v * LANES, sums[r][v]);
}

/* Each row count gets its own copy of the loops, so that the sums stay in registers. */
static void multiply_tile(const Tile *tile, int rows, int format) {
#define ROWS(count)                                                   \
    case count:                                                       \
        if (format == INT8) multiply_coded(tile, count);              \
        else if (format == BF16) multiply_plain(tile, count, BF16);   \
        else multiply_plain(tile, count, FP32);                       \
        break;
    switch (rows) {
        ROWS(1) ROWS(2) ROWS(3) ROWS(4)
#if TILE_ROWS == 12
        ROWS(5) ROWS(6) ROWS(7) ROWS(8) ROWS(9) ROWS(10) ROWS(11) ROWS(12)
#endif
    }
#undef ROWS
}

/* ---- After the product: scale it, and store, add or gate it. */

INLINE void finish_row(const Linear *job, int panel, int row, const float *sums) {
    vf products[PANEL / LANES];
    UNROLL for (int v = 0; v < PANEL / LANES; v++) {
        products[v] = load(sums + v * LANES);
        if (job->format == INT8) products[v] *= load(job->scales + panel * PANEL + v * LANES);
    }
    float *out = job->out + (size_t)row * job->outputs;
    if (job->finish == GATE) { /* the panel holds 16 gate columns, then their 16 partners */
        UNROLL for (int v = 0; v < PANEL / 2 / LANES; v++) {
            int at = panel * (PANEL / 2) + v * LANES;
            vf gate = products[v], up = products[v + PANEL / 2 / LANES];
            store_some(out + at, job->outputs - at, gate / (1 + exponential(-larger(gate, splat(-80)))) * up);
        }
        return;
    }
    UNROLL for (int v = 0; v < PANEL / LANES; v++) {
        int at = panel * PANEL + v * LANES, left = job->outputs - at;
        store_some(out + at, left, job->finish == ADD ? products[v] + load_some(out + at, left, 0) : products[v]);
    }
}

static void multiply_panel(const void *untyped, int panel, int thread) {
    const Linear *job = untyped;
    const size_t panel_bytes = (size_t)job->groups * (GROUP / PLANES) * PANEL * job->format;
    const size_t band_bytes = job->groups * (job->format == INT8 ? sizeof(CodedInputs) : sizeof(PlainInputs));
    const int bands = (job->rows + BAND - 1) / BAND;
    _Alignas(64) float sums[BAND][PANEL];
    Tile tile = {.plane = job->panels * panel_bytes, .groups = job->groups, .fetch_step = bands};
    for (int band = 0; band < bands; band++) {
        int rows = MIN(BAND, job->rows - band * BAND);
        tile.inputs = (const uint8_t *)job->prepared + band * band_bytes;
        tile.fetch = bands > 1 ? band : INT32_MAX;
        for (tile.row = 0; tile.row < rows; tile.row += TILE_ROWS)
            for (int column = 0; column < PANEL; column += 2 * LANES) {
                tile.weights = job->weights + panel * panel_bytes + column * 4;
                tile.sums = &sums[tile.row][column];
                multiply_tile(&tile, MIN(TILE_ROWS, rows - tile.row), job->format);
                tile.fetch = INT32_MAX;
            }
        for (int r = 0; r < rows; r++) finish_row(job, panel, band * BAND + r, sums[r]);
    }
}
