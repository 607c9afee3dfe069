/* Paged attention, with the rotary step and the KV write fused in.
 *
 * A query is one head of one row. All the queries that share a KV head take each chunk of keys
 * together, so checking eight guesses reads the cache once. Chunks start at fixed positions and
 * masked tokens add exact zeros, so a query's result does not depend on its companions. */
#pragma once

#include "vector.h"

#define STRIP (STRIP_VECTORS * LANES)
#define STRIP_ROWS 6

INLINE void rotate(const Attention *job, const float *x, int position, float scale, float *to) {
    const int half = job->head_size / 2;
    const float *cos = job->rotary + (size_t)position * job->head_size, *sin = cos + half;
    for (int i = 0; i < half; i += LANES) {
        vf first = load_some(x + i, half - i, 0), second = load_some(x + half + i, half - i, 0);
        vf c = load_some(cos + i, half - i, 0), s = load_some(sin + i, half - i, 0);
        store_some(to + i, half - i, (first * c - second * s) * scale);
        store_some(to + half + i, half - i, (second * c + first * s) * scale);
    }
}

INLINE const float *head_of(const Attention *job, int row, int head) {
    return job->qkv + ((size_t)row * (job->heads + 2 * job->kv_heads) + head) * job->head_size;
}

/* Bytes of one head's keys in one block. Its values follow them. */
INLINE size_t keys_bytes(const Attention *job) { return (size_t)BLOCK * job->head_size * job->format; }

INLINE uint8_t *keys_of(const Attention *job, const SpanHead *span, int kv_head, int position) {
    size_t block = job->table[span->blocks + position / BLOCK];
    return job->cache + block * job->block_stride + kv_head * 2 * keys_bytes(job);
}

/* ---- Writing the cache */

INLINE void narrow(const float *from, int count, int format, uint8_t *to, int stride) {
    const uint32_t *bits = (const uint32_t *)from;
    if (format == FP32) for (int i = 0; i < count; i++) ((uint32_t *)to)[i * stride] = bits[i];
    else for (int i = 0; i < count; i++) ((uint16_t *)to)[i * stride] = ROUND_TO_BF16(bits[i]) >> 16;
}

static void store_head(const void *untyped, int item, int thread) {
    const Attention *job = untyped;
    const SpanHead *span = (const SpanHead *)job->table + item / job->kv_heads;
    const int kv_head = item % job->kv_heads, size = job->head_size, format = job->format;
    for (int r = 0; r < span->rows; r++) {
        int row = span->first_row + r, position = span->start + r, slot = position % BLOCK;
        uint8_t *keys = keys_of(job, span, kv_head, position), *values = keys + keys_bytes(job);
        float key[MAX_HEAD];
        rotate(job, head_of(job, row, job->heads + kv_head), position, 1, key);
        narrow(key, size, format, keys + slot * format, BLOCK);
        narrow(head_of(job, row, job->heads + job->kv_heads + kv_head), size, format, values + slot * size * format, 1);
    }
}

/* ---- Reading it. While one chunk is widened to float32, the next is on its way from memory. */

INLINE void widen(const uint8_t *from, int count, int format, float *to, ptrdiff_t next_chunk) {
    int i = 0;
    for (; i + LANES <= count; i += LANES) {
        __builtin_prefetch(from + i * format + next_chunk, 0, 2);
        store(to + i, format == FP32 ? load(from + i * 4) : load_halves(from + i * 2));
    }
    for (; i < count; i++)
        ((uint32_t *)to)[i] = format == FP32 ? ((const uint32_t *)from)[i] : (uint32_t)((const uint16_t *)from)[i] << 16;
}

typedef struct {
    const uint8_t *keys[CHUNK / BLOCK];
    ptrdiff_t next[CHUNK / BLOCK]; /* from each block to its counterpart in the next chunk */
    int tokens;
} Chunk;

INLINE Chunk find_chunk(const Attention *job, const SpanHead *span, int kv_head, int start, int end) {
    Chunk chunk = {.tokens = MIN(CHUNK, end - start)};
    for (int b = 0, at = start; b < CHUNK / BLOCK; b++, at += BLOCK) {
        chunk.keys[b] = keys_of(job, span, kv_head, MIN(at, end - 1)); /* past the end, masked later */
        chunk.next[b] = keys_of(job, span, kv_head, MIN(at + CHUNK, end - 1)) - chunk.keys[b];
    }
    return chunk;
}

/* To [head_size, CHUNK]. */
INLINE void widen_keys(const Chunk *chunk, int size, const int format, float *to) {
    for (int d = 0; d < size; d++)
        UNROLL for (int b = 0; b < CHUNK / BLOCK; b++)
            widen(chunk->keys[b] + d * BLOCK * format, BLOCK, format, to + d * CHUNK + b * BLOCK, chunk->next[b]);
}

/* To [tokens, width], padded with zeros. */
INLINE void widen_values(const Chunk *chunk, int size, int width, const int format, float *to) {
    for (int slot = 0; slot < BLOCK; slot++)
        for (int b = 0, token = slot; token < chunk->tokens; b++, token += BLOCK) {
            float *row = to + token * width;
            widen(chunk->keys[b] + (BLOCK + slot) * size * format, size, format, row, chunk->next[b]);
            if (width > size) memset(row + size, 0, (width - size) * sizeof(float));
        }
}

/* ---- c [rows, width] (+)= a [rows, depth] × b [depth, width]: both scoring and mixing. */

typedef struct {
    const float *a, *b;
    float *c;
    int a_stride, depth, width, adds;
} Product;

INLINE void multiply_strips(const Product *p, int first, const int rows) {
    const float *a = p->a + first * p->a_stride;
    for (int column = 0; column < p->width; column += STRIP) {
        float *c = p->c + first * p->width + column;
        vf sums[STRIP_ROWS][STRIP_VECTORS], b[STRIP_VECTORS];
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < STRIP_VECTORS; v++)
                sums[r][v] = p->adds ? load(c + r * p->width + v * LANES) : splat(0);
        for (int i = 0; i < p->depth; i++) {
            UNROLL for (int v = 0; v < STRIP_VECTORS; v++) b[v] = load(p->b + i * p->width + column + v * LANES);
            UNROLL for (int r = 0; r < rows; r++)
                UNROLL for (int v = 0; v < STRIP_VECTORS; v++)
                    sums[r][v] = fused(splat(a[r * p->a_stride + i]), b[v], sums[r][v]);
        }
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int v = 0; v < STRIP_VECTORS; v++) store(c + r * p->width + v * LANES, sums[r][v]);
    }
}

static void multiply_queries(Product product, int first, int end) {
    for (; first < end; first += STRIP_ROWS) switch (MIN(STRIP_ROWS, end - first)) {
        case 1: multiply_strips(&product, first, 1); break;
        case 2: multiply_strips(&product, first, 2); break;
        case 3: multiply_strips(&product, first, 3); break;
        case 4: multiply_strips(&product, first, 4); break;
        case 5: multiply_strips(&product, first, 5); break;
        default: multiply_strips(&product, first, 6);
    }
}

/* One step of a running softmax: turns a query's scores for its `visible` tokens into weights. */
INLINE void weigh(AttentionScratch *s, int query, int visible, int width) {
    float *weights = s->weights + query * CHUNK;
    vf scores[CHUNK / LANES], peaks = splat(s->peaks[query]), total = {0};
    UNROLL for (int v = 0; v < CHUNK / LANES; v++) {
        scores[v] = pick(lane_ids() + v * LANES < visible, load(weights + v * LANES), splat(-INFINITY));
        peaks = larger(peaks, scores[v]);
    }
    float peak = max_lanes(peaks);
    if (peak > s->peaks[query]) {
        vf fade = exponential(splat(s->peaks[query] - peak));
        for (float *sum = s->sums + query * width, *end = sum + width; sum < end; sum += LANES)
            store(sum, load(sum) * fade);
        s->totals[query] *= fade[0];
        s->peaks[query] = peak;
    }
    UNROLL for (int v = 0; v < CHUNK / LANES; v++) {
        vf weight = exponential(scores[v] - peak);
        store(weights + v * LANES, weight);
        total += weight;
    }
    s->totals[query] += sum_lanes(total);
}

static void attend(const void *untyped, int index, int thread) {
    const Attention *job = untyped;
    const AttentionItem item = job->items[index];
    const SpanHead *span = (const SpanHead *)job->table + item.span;
    AttentionScratch *s = job->scratch + thread;
    const int size = job->head_size, width = (size + STRIP - 1) / STRIP * STRIP;
    const int sharing = job->heads / job->kv_heads;
    const int count = MIN(QUERIES, span->rows * sharing - item.first_query);

    int positions[QUERIES] = {0};
    float *results[QUERIES];
    for (int q = 0; q < count; q++) {
        int r = (item.first_query + q) / sharing, row = span->first_row + r;
        int head = item.kv_head * sharing + (item.first_query + q) % sharing;
        positions[q] = span->start + r;
        results[q] = job->out + ((size_t)row * job->heads + head) * size;
        rotate(job, head_of(job, row, head), positions[q], 1 / sqrtf(size), s->queries + q * size);
        s->peaks[q] = -INFINITY;
        s->totals[q] = 0;
    }
    memset(s->sums, 0, count * width * sizeof(float));

    for (int start = 0, end = positions[count - 1] + 1, first = 0; start < end; start += CHUNK) {
        while (positions[first] < start) first++; /* these queries have seen all that they may */
        Chunk chunk = find_chunk(job, span, item.kv_head, start, end);
        if (job->format == FP32) widen_keys(&chunk, size, FP32, s->wide);
        else widen_keys(&chunk, size, BF16, s->wide);
        multiply_queries((Product){s->queries, s->wide, s->weights, size, size, CHUNK, 0}, first, count);
        for (int q = first; q < count; q++) weigh(s, q, positions[q] + 1 - start, width);
        if (job->format == FP32) widen_values(&chunk, size, width, FP32, s->wide);
        else widen_values(&chunk, size, width, BF16, s->wide);
        multiply_queries((Product){s->weights, s->wide, s->sums, CHUNK, chunk.tokens, width, 1}, first, count);
    }

    for (int q = 0; q < count; q++)
        for (int i = 0; i < size; i += LANES)
            store_some(results[q] + i, size - i, load(s->sums + q * width + i) / s->totals[q]);
}
