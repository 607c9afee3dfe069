/* A draft step is hundreds of jobs of microseconds each, so helpers spin between jobs and sleep
 * only when the engine is idle. Each thread walks its own run of items, which keeps its reads
 * sequential, and then takes from the others, so a thread that lost its core holds up one item at most. */
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>

#define SPINS_PER_YIELD 64
#define SPINS_BEFORE_SLEEP 40000

static struct {
    _Alignas(128) atomic_int next;
    int end;
} runs[MAX_THREADS];

static Task current_task;
static const void *current_job;
static atomic_int threads = 1;
static int started = 1;

static _Alignas(128) atomic_uint epoch; /* odd while a job is open */
static _Alignas(128) atomic_int inside; /* helpers that may be reading the job */
static atomic_int sleepers;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

static void relax(unsigned spins) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
    if (spins % SPINS_PER_YIELD == 0) sched_yield(); /* the HTTP thread shares these cores */
}

static void work(int thread) {
    int count = threads;
    for (int turn = 0; turn < count; turn++) {
        int owner = (thread + turn) % count, item;
        while ((item = atomic_fetch_add(&runs[owner].next, 1)) < runs[owner].end)
            current_task(current_job, item, thread);
    }
}

static unsigned await_job(int thread, unsigned done) {
    for (unsigned spins = 1;; spins++) {
        unsigned now = epoch;
        if (now % 2 && now != done && thread < threads) return now;
        if (spins < SPINS_BEFORE_SLEEP && thread < threads) {
            relax(spins);
            continue;
        }
        pthread_mutex_lock(&lock);
        sleepers++;
        while (epoch == now) pthread_cond_wait(&wake, &lock);
        sleepers--;
        pthread_mutex_unlock(&lock);
        spins = 0;
    }
}

static void *help(void *argument) {
    int thread = (int)(intptr_t)argument;
    for (unsigned job = 0;;) {
        job = await_job(thread, job);
        inside++;
        if (epoch == job) work(thread);
        inside--;
    }
    return NULL;
}

void pool_resize(int wanted) {
    if (wanted > MAX_THREADS) wanted = MAX_THREADS;
    for (pthread_t helper; started < wanted; started++) {
        if (pthread_create(&helper, NULL, help, (void *)(intptr_t)started)) break;
        pthread_detach(helper);
    }
    threads = wanted < 1 ? 1 : wanted < started ? wanted : started;
}

int pool_threads(void) { return threads; }

void pool_run(Task task, const void *job, int count) {
    int sharers = threads;
    if (sharers == 1 || count == 1) {
        for (int item = 0; item < count; item++) task(job, item, 0);
        return;
    }
    current_task = task;
    current_job = job;
    for (int thread = 0; thread < sharers; thread++) {
        runs[thread].next = (int)((int64_t)count * thread / sharers);
        runs[thread].end = (int)((int64_t)count * (thread + 1) / sharers);
    }
    epoch++;
    if (sleepers) {
        pthread_mutex_lock(&lock);
        pthread_cond_broadcast(&wake);
        pthread_mutex_unlock(&lock);
    }
    work(0);
    epoch++;
    for (unsigned spins = 1; inside; spins++) relax(spins);
}
