/* The jobs that the kernels do, and the table through which an instruction set offers them.
 *
 * Every kernel sums each output in one order, whatever the number of rows or threads. That is what
 * gives a request the same tokens alone, in a batch, and under speculation. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* ---- Matrix products. cpu/packing.py describes the layout of the weights. */

#define GROUP 64     /* inputs that share an activation scale */
#define PANEL 32     /* outputs that are computed together */
#define PLANES 4     /* sequential streams that the weights are dealt into */
#define UNIT 128     /* bytes: four for each output of a panel */
#define BAND 12      /* rows whose activations are stored together */

enum Format { INT8 = 1, BF16 = 2, FP32 = 4 }; /* bytes per weight */
enum Finish { STORE, ADD, GATE };

/* One group of inputs for one band of rows, ready to multiply. */
typedef struct {
    _Alignas(64) int8_t codes[BAND][GROUP];
    float scales[BAND];
    int32_t biases[BAND]; /* cancel the 128 that makes the weights unsigned */
} CodedInputs;

typedef union {
    _Alignas(64) float reals[BAND][GROUP];
    uint16_t halves[BAND][GROUP];
} PlainInputs;

typedef struct {
    const uint8_t *weights;
    const float *scales; /* [panels * PANEL], for INT8 */
    const float *norm;   /* [inputs], or NULL */
    float epsilon;
    int format, finish, inputs, outputs, groups, panels;
    const float *x; /* [rows, inputs] */
    float *out;     /* [rows, outputs] */
    int rows;
    void *prepared; /* [bands, groups] of CodedInputs or PlainInputs */
} Linear;

typedef struct {
    const uint8_t *source; /* [parts, outputs, groups * GROUP], in `format` */
    int format, parts, outputs, groups, panels;
    uint8_t *packed;
    float *scales; /* [panels * PANEL] */
} Quantize;

/* ---- Attention. kernels/interface.py describes the layout of the cache. */

#define BLOCK 16      /* tokens in a KV block */
#define CHUNK 64      /* tokens scored at a time, always from a multiple of CHUNK */
#define QUERIES 96    /* (row, head) pairs that share one reading of the keys */
#define MAX_HEAD 256

typedef struct {
    int32_t first_row, rows, start, blocks;
} SpanHead;

typedef struct {
    _Alignas(64) float wide[CHUNK * MAX_HEAD]; /* a chunk's keys, then its values, as float32 */
    float queries[QUERIES * MAX_HEAD], sums[QUERIES * MAX_HEAD], weights[QUERIES * CHUNK];
    float peaks[QUERIES], totals[QUERIES];
} AttentionScratch;

typedef struct {
    int span, kv_head, first_query;
} AttentionItem;

typedef struct {
    uint8_t *cache; /* this layer in block 0 */
    size_t block_stride;
    const float *rotary;
    int format, heads, kv_heads, head_size;
    const int32_t *table; /* SpanHead[spans], then block ids */
    int spans;
    const float *qkv;
    float *out;
    const AttentionItem *items;
    AttentionScratch *scratch; /* [threads] */
} Attention;

/* ---- Verification. draft/verify/interface.py describes the rows. */

typedef struct {
    float sharpness, top_p;
} RowReals;

typedef struct {
    int32_t top_k;
    uint32_t key_a, key_b;
    int32_t guess;
} RowIntegers;

#define PADDED(vocabulary) (((size_t)(vocabulary) + 63) / 64 * 64)

typedef struct {
    const float *logits;
    size_t stride;
    int vocabulary;
    const RowReals *reals;
    const RowIntegers *integers;
    int32_t *tokens;
    float *logprobs;
    float *scratch; /* [threads, 2, PADDED(vocabulary)] */
} Choice;

/* ---- Each function is a pool Task over the job and the item that its comment names. */

typedef struct {
    void (*quantize_panel)(const void *, int, int); /* Quantize, panel */
    void (*prepare_row)(const void *, int, int);    /* Linear, row */
    void (*multiply_panel)(const void *, int, int); /* Linear, panel */
    void (*store_head)(const void *, int, int);     /* Attention, span * kv_heads + kv_head */
    void (*attend)(const void *, int, int);         /* Attention, index into items */
    void (*choose_token)(const void *, int, int);   /* Choice, row */
} Kernels;

#if defined(__x86_64__)
extern const Kernels avx2_kernels, avx512_kernels, avx512_bf16_kernels;
#endif
