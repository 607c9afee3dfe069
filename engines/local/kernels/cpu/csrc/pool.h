/* The one thread pool of the process. Callers take turns: module.c holds a lock around each use. */
#pragma once

#define MAX_THREADS 256

/* Does item `item` of a job. `thread` is below pool_threads(), and picks a thread's scratch. */
typedef void (*Task)(const void *job, int item, int thread);

void pool_resize(int threads);
int pool_threads(void);

/* Runs items 0 to count - 1, on the calling thread too, and returns when all are done. */
void pool_run(Task task, const void *job, int count);
