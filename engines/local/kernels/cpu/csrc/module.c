/* The Python face of the kernels. Tensors arrive as addresses; the callers in cpu/native.py and
 * draft/verify/cpu.py check their sizes. _native.pyi names the arguments. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>

#include "kernels.h"
#include "pool.h"

/* Rows are multiplied in passes whose prepared inputs stay in a core's own cache. */
#define PASS_BYTES (512 * 1024)
#define MIN_PASS_BANDS 4
/* Below this many numbers, handing work to other threads costs more than it saves. */
#define WORTH_SHARING 4096

static struct {
    const char *name;
    const Kernels *kernels;
} sets[3];
static int set_count;

static void find_instruction_sets(void) {
#define OFFER(label, table) (sets[set_count].name = label, sets[set_count++].kernels = &table)
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    int avx512 = HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512vnni");
    if (avx512 && HAS("avx512bf16")) OFFER("avx512-bf16", avx512_bf16_kernels);
    if (avx512) OFFER("avx512-vnni", avx512_kernels);
    if (HAS("avx2") && HAS("fma")) OFFER("avx2", avx2_kernels);
#endif
}

/* ---- One call at a time owns the pool and the scratch memory, and runs without the GIL. */

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void *scratch(size_t bytes) {
    static void *memory;
    static size_t size;
    if (bytes > size) {
        free(memory);
        if (posix_memalign(&memory, 128, size = bytes)) memory = NULL, size = 0;
    }
    return memory;
}

/* A driver splits a job among the threads. It returns 0 if it could get no memory. */
typedef int (*Driver)(const Kernels *kernels, void *job);

static PyObject *run(int set, Driver driver, void *job) {
    if (set < 0 || set >= set_count) return PyErr_Format(PyExc_ValueError, "no instruction set %d", set);
    int done;
    Py_BEGIN_ALLOW_THREADS
    pthread_mutex_lock(&turn);
    done = driver(sets[set].kernels, job);
    pthread_mutex_unlock(&turn);
    Py_END_ALLOW_THREADS
    return done ? Py_NewRef(Py_None) : PyErr_NoMemory();
}

static void run_sized(Task task, const void *job, int count, size_t numbers) {
    if (numbers >= WORTH_SHARING) pool_run(task, job, count);
    else for (int item = 0; item < count; item++) task(job, item, 0);
}

static int address(PyObject *number, void *result) {
    *(void **)result = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

/* ---- The kernels */

static int drive_quantize(const Kernels *kernels, void *job) {
    pool_run(kernels->quantize_panel, job, ((Quantize *)job)->panels);
    return 1;
}

static PyObject *quantize(PyObject *self, PyObject *args) {
    Quantize job;
    int set;
    if (!PyArg_ParseTuple(args, "iO&iiiiiO&O&", &set, address, &job.source, &job.format, &job.parts, &job.outputs,
                          &job.groups, &job.panels, address, &job.packed, address, &job.scales))
        return NULL;
    return run(set, drive_quantize, &job);
}

static int drive_linear(const Kernels *kernels, void *untyped) {
    Linear *job = untyped;
    job->groups = (job->inputs + GROUP - 1) / GROUP;
    job->panels = (job->outputs * (job->finish == GATE ? 2 : 1) + PANEL - 1) / PANEL;
    size_t band_bytes = job->groups * (job->format == INT8 ? sizeof(CodedInputs) : sizeof(PlainInputs));
    int most = Py_MAX(MIN_PASS_BANDS, (int)(PASS_BYTES / band_bytes));
    if (!(job->prepared = scratch(most * band_bytes))) return 0;
    for (int left = job->rows; left; left -= job->rows) {
        int bands = (left + BAND - 1) / BAND, passes = (bands + most - 1) / most;
        job->rows = Py_MIN(left, (bands + passes - 1) / passes * BAND);
        run_sized(kernels->prepare_row, job, job->rows, (size_t)job->rows * job->inputs);
        pool_run(kernels->multiply_panel, job, job->panels);
        job->x += (size_t)job->rows * job->inputs;
        job->out += (size_t)job->rows * job->outputs;
    }
    return 1;
}

static PyObject *linear(PyObject *self, PyObject *args) {
    Linear job;
    int set;
    if (!PyArg_ParseTuple(args, "iO&O&O&fiiiiO&O&i", &set, address, &job.weights, address, &job.scales, address,
                          &job.norm, &job.epsilon, &job.format, &job.finish, &job.inputs, &job.outputs, address,
                          &job.x, address, &job.out, &job.rows))
        return NULL;
    return run(set, drive_linear, &job);
}

static int drive_attention(const Kernels *kernels, void *untyped) {
    Attention *job = untyped;
    const SpanHead *spans = (const SpanHead *)job->table;
    const int sharing = job->heads / job->kv_heads;
    size_t rows = 0, count = 0;
    for (int s = 0; s < job->spans; s++) rows += spans[s].rows;
    size_t most = (rows * sharing / QUERIES + job->spans) * job->kv_heads;
    if (!(job->scratch = scratch(pool_threads() * sizeof(AttentionScratch) + most * sizeof(AttentionItem)))) return 0;
    AttentionItem *items = (AttentionItem *)(job->scratch + pool_threads());
    for (int kv_head = 0; kv_head < job->kv_heads; kv_head++)
        for (int s = 0; s < job->spans; s++)
            for (int query = 0; query < spans[s].rows * sharing; query += QUERIES)
                items[count++] = (AttentionItem){s, kv_head, query};
    job->items = items;
    run_sized(kernels->store_head, job, job->spans * job->kv_heads, rows * job->kv_heads * job->head_size * 2);
    pool_run(kernels->attend, job, (int)count);
    return 1;
}

static PyObject *attention(PyObject *self, PyObject *args) {
    Attention job;
    int set;
    if (!PyArg_ParseTuple(args, "iO&nO&iiiiO&iO&O&", &set, address, &job.cache, &job.block_stride, address,
                          &job.rotary, &job.format, &job.heads, &job.kv_heads, &job.head_size, address, &job.table,
                          &job.spans, address, &job.qkv, address, &job.out))
        return NULL;
    return run(set, drive_attention, &job);
}

typedef struct {
    Choice choice;
    const int32_t *starts;
    int32_t *accepted;
    int rows, checks;
} Verification;

static int drive_verify(const Kernels *kernels, void *untyped) {
    Verification *job = untyped;
    Choice *choice = &job->choice;
    if (!(choice->scratch = scratch(pool_threads() * 2 * PADDED(choice->vocabulary) * sizeof(float)))) return 0;
    pool_run(kernels->choose_token, choice, job->rows);
    for (int check = 0; check < job->checks; check++) {
        int row = job->starts[check];
        while (choice->tokens[row] == choice->integers[row].guess) row++; /* the last row has no guess */
        job->accepted[check] = row - job->starts[check];
    }
    return 1;
}

static PyObject *verify(PyObject *self, PyObject *args) {
    Verification job;
    Choice *choice = &job.choice;
    int set;
    if (!PyArg_ParseTuple(args, "iO&O&O&O&O&O&O&iini", &set, address, &choice->logits, address, &choice->reals,
                          address, &choice->integers, address, &job.starts, address, &choice->tokens, address,
                          &choice->logprobs, address, &job.accepted, &job.rows, &choice->vocabulary,
                          &choice->stride, &job.checks))
        return NULL;
    return run(set, drive_verify, &job);
}

/* ---- The module */

static PyObject *set_threads(PyObject *self, PyObject *args) {
    int threads;
    if (!PyArg_ParseTuple(args, "i", &threads)) return NULL;
    pthread_mutex_lock(&turn);
    pool_resize(threads);
    pthread_mutex_unlock(&turn);
    Py_RETURN_NONE;
}

static PyObject *instruction_sets(PyObject *self, PyObject *unused) {
    PyObject *names = PyTuple_New(set_count);
    for (int set = 0; names && set < set_count; set++) {
        PyObject *name = PyUnicode_FromString(sets[set].name);
        if (name) PyTuple_SET_ITEM(names, set, name);
        else Py_CLEAR(names);
    }
    return names;
}

static PyMethodDef methods[] = {
    {"quantize", quantize, METH_VARARGS, NULL},
    {"linear", linear, METH_VARARGS, NULL},
    {"attention", attention, METH_VARARGS, NULL},
    {"verify", verify, METH_VARARGS, NULL},
    {"set_threads", set_threads, METH_VARARGS, NULL},
    {"instruction_sets", instruction_sets, METH_NOARGS, NULL},
    {NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", "Outrider's CPU kernels.", -1, methods};

PyMODINIT_FUNC PyInit__native(void) {
    if (!set_count) find_instruction_sets();
    return PyModule_Create(&definition);
}
