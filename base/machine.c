#include "base/machine.h"
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

// Workers take batches as they come free, so one that is descheduled holds up little.
enum { BATCHES_PER_WORKER = 16 };

typedef struct {
  tx_tasks *tasks;
  void *state;
  int64_t count, batch;
  _Atomic int64_t next_task;
  _Atomic int next_worker;
} task_queue;

int tx_machine_workers(void) {
  cpu_set_t allowed;
  long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                   : sysconf(_SC_NPROCESSORS_ONLN);
  return (int)TX_MAX(1, TX_MIN(count, TX_MAX_WORKERS));
}

// Infinite if the file is missing or says `max`.
static double limit_in_file(const char *path) {
  char line[32];
  FILE *file = fopen(path, "re");
  if (!file)
    return INFINITY;
  long long limit = fgets(line, sizeof line, file) ? strtoll(line, NULL, 10) : 0;
  fclose(file);
  return limit > 0 ? (double)limit : INFINITY;
}

// A container is killed at its limit, however much the machine has.
double tx_machine_memory(void) {
  double container = fmin(limit_in_file("/sys/fs/cgroup/memory.max"),
                          limit_in_file("/sys/fs/cgroup/memory/memory.limit_in_bytes"));
  return fmin(container, (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE));
}

static void *work(void *argument) {
  task_queue *shared = argument;
  int worker = atomic_fetch_add(&shared->next_worker, 1);
  for (;;) {
    int64_t begin = atomic_fetch_add(&shared->next_task, shared->batch);
    if (begin >= shared->count)
      return NULL;
    shared->tasks(shared->state, worker, begin, TX_MIN(begin + shared->batch, shared->count));
  }
}

// If a thread cannot be started, the others do its share.
void tx_parallel_for(tx_tasks *tasks, void *state, int64_t count, int workers) {
  task_queue shared = {
      .tasks = tasks, .state = state, .count = count, .batch = count / workers / BATCHES_PER_WORKER + 1};
  pthread_t threads[TX_MAX_WORKERS];
  int started = 0;
  while (started + 1 < TX_MIN(workers, count) && pthread_create(&threads[started], NULL, work, &shared) == 0)
    started++;
  work(&shared);
  while (started > 0)
    pthread_join(threads[--started], NULL);
}
