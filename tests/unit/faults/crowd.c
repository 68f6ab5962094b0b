#include "tests/unit/faults/crowd.h"

#include "tests/sim/sim.h"
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#define DATA "tests/unit/faults/data/"

enum { THREADS = 8, ROUNDS = 2, COUNT = 2048 };

typedef struct {
  pthread_t thread;
  tx_options options;
  char saved_path[PATH_MAX];
  tx_program *first, *second;
  float x[COUNT], y[COUNT];
  int callbacks, failed_line;
} worker;

static pthread_barrier_t start;

#define REQUIRE(claim)                  \
  do {                                  \
    if (!(claim) && !self->failed_line) \
      self->failed_line = __LINE__;     \
  } while (0)

static void count_progress(void *user, const char *activity, int64_t done, int64_t total) {
  (void)activity, (void)done, (void)total;
  worker *self = user;
  REQUIRE(pthread_equal(pthread_self(), self->thread));
  self->callbacks++;
}

static bool bind(tx_program *handle, const char *name, const float *data, int64_t count) {
  return tx_bind(handle, name, TX_HOST, TX_F32, 1, &count, data) == TX_OK;
}

static bool gives(worker *self, tx_program *handle, const char *name) {
  return !tx_run(handle) && !tx_fetch(handle, name, self->y, sizeof self->y);
}

static void tune_and_differentiate(worker *self) {
  static const char source[] = "input x: f32[N]\noutput y = x * x";
  tx_options tuning = self->options;
  tuning.tune = TX_TUNE_QUICK;
  REQUIRE(!tx_compile(source, strlen(source), &tuning, &self->first) &&
          bind(self->first, "x", self->x, COUNT));
  REQUIRE(gives(self, self->first, "y") && self->y[COUNT - 1] == self->x[COUNT - 1] * self->x[COUNT - 1]);
  REQUIRE(!tx_differentiate(self->first, (const char *[]){"y", NULL}, (const char *[]){"x", NULL},
                            &self->options, &self->second));
  REQUIRE(bind(self->second, "x", self->x, 2) && bind(self->second, "y.grad", self->x, 2));
  REQUIRE(gives(self, self->second, "x.grad") && self->y[1] == 2 * self->x[1] * self->x[1]);
}

static void read_files(worker *self) {
  REQUIRE(!tx_compile_file(DATA "main.tx", &self->options, &self->first));
  REQUIRE(!tx_copy(self->first, &self->options, &self->second));
  REQUIRE(!tx_bind_file(self->second, "x", DATA "x.npy") &&
          !tx_bind_file(self->second, NULL, DATA "deflated.npz"));
  REQUIRE(!tx_bind_file(self->second, "sheet", DATA "sheet.csv") &&
          !tx_bind_file(self->second, "model", DATA "shards"));
  REQUIRE(gives(self, self->second, "y") && self->y[1] == 2083.25f);
}

// All threads save to one path.
static void save_and_open(worker *self) {
  REQUIRE(!tx_compile_file(DATA "bounded.tx", &self->options, &self->first) &&
          !tx_save(self->first, self->saved_path));
  REQUIRE(!tx_compile_file(self->saved_path, &self->options, &self->second) &&
          bind(self->second, "x", self->x, 2));
  REQUIRE(gives(self, self->second, "y") && self->y[1] == self->x[1] + 0.25f);
}

static void make_mistakes(worker *self) {
  static const char source[] = "input x: f32[2]\noutput y = softmax(x)[i32(x[0])]";
  REQUIRE(tx_compile(source, strlen(source) - 1, &self->options, &self->first) == TX_ERROR_PROGRAM);
  REQUIRE(!tx_compile(source, strlen(source), &self->options, &self->second) &&
          bind(self->second, "x", self->x, 2));
  char subscript[32];
  snprintf(subscript, sizeof subscript, "subscript %d ", (int)self->x[0]);
  REQUIRE(tx_run(self->second) == TX_ERROR_PROGRAM && strstr(tx_message(self->second), subscript));
}

static void *work(void *argument) {
  static void (*const tasks[])(worker *) = {tune_and_differentiate, read_files, save_and_open, make_mistakes};
  worker *self = argument;
  pthread_barrier_wait(&start);
  for (int k = 0; k < ROUNDS * TX_COUNT(tasks); k++) {
    tasks[k % TX_COUNT(tasks)](self);
    tx_free(self->first);
    tx_free(self->second);
    self->first = self->second = NULL;
  }
  return NULL;
}

int crowd_main(int count, const char *const *words) {
  static worker workers[THREADS];
  if (count != 3)
    return 2;
  pthread_barrier_init(&start, NULL, THREADS + 1);
  for (worker *each = workers; each < workers + THREADS; each++) {
    each->options = (tx_options){.size = sizeof(tx_options),
                                 .device = words[1],
                                 .tune = TX_TUNE_OFF,
                                 .cache_directory = words[2],
                                 .progress = count_progress,
                                 .user = each};
    snprintf(each->saved_path, PATH_MAX, "%s/saved-on-%s.txp", words[2], words[1]);
    for (int k = 0; k < COUNT; k++)
      each->x[k] = (float)(k + 10 * (each - workers + 1));
    if (pthread_create(&each->thread, NULL, work, each) != 0)
      return 2;
  }
  pthread_barrier_wait(&start);
  int failures = 0;
  for (worker *self = workers; self < workers + THREADS; self++) {
    pthread_join(self->thread, NULL);
    REQUIRE(self->callbacks > 0 || strcmp(words[1], "cpu") == 0);
    if (self->failed_line)
      fprintf(stderr, "%s:%d: a thread failed\n", __FILE__, self->failed_line);
    failures += self->failed_line != 0;
  }
  return failures > 0 || tx_sim_live_resources() != 0;
}
