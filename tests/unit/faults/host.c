// Each function hands on to a sanitizer's version if there is one, so that it still sees every request.
#include "tests/unit/faults/host.h"

#include "tests/sim/sim.h"
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

// The loader and the sanitizers allocate before instrumented code can run.
#define EARLY __attribute__((no_sanitize("address", "undefined")))
#define REPLACEMENT EARLY __attribute__((visibility("default")))

#define SANITIZED(name) \
  extern __typeof__(name) sanitized_##name __asm__("__interceptor_" #name) __attribute__((weak));
#define PLAIN(name) extern __typeof__(name) plain_##name __asm__("__libc_" #name);
SANITIZED(malloc)
SANITIZED(calloc)
SANITIZED(realloc)
SANITIZED(free)
SANITIZED(mmap)
SANITIZED(munmap)
SANITIZED(pthread_create)
SANITIZED(pthread_join)
// dlsym may allocate, so it cannot find these.
PLAIN(malloc)
PLAIN(calloc)
PLAIN(realloc)
PLAIN(free)
#define ALLOCATOR(name) (sanitized_##name ? sanitized_##name : plain_##name)
#define ORIGINAL(name) (sanitized_##name ? sanitized_##name : (__typeof__(&name))dlsym(RTLD_NEXT, #name))

enum { MOST_DESCRIPTORS = 128 };

static _Thread_local bool watched;
static atomic_int requests, first_refused, last_refused;
static _Atomic int64_t held_blocks, held_mappings, held_threads;
static bool splits_blocks;

EARLY static bool is_watched(void) { return watched && !tx_sim_is_inside(); }

static bool refuses(void) {
  const int request = ++requests;
  const bool refused = request >= first_refused && request <= last_refused;
  if (refused)
    errno = ENOMEM;
  return refused;
}

static void *count_block(void *block) {
  held_blocks += block != NULL;
  return block;
}

REPLACEMENT void *malloc(size_t size) {
  if (!is_watched())
    return ALLOCATOR(malloc)(size);
  return refuses() ? NULL : count_block(ALLOCATOR(malloc)(size));
}

REPLACEMENT void *calloc(size_t nmemb, size_t size) {
  if (!is_watched())
    return ALLOCATOR(calloc)(nmemb, size);
  return refuses() ? NULL : count_block(ALLOCATOR(calloc)(nmemb, size));
}

REPLACEMENT void *realloc(void *ptr, size_t size) {
  if (!is_watched())
    return ALLOCATOR(realloc)(ptr, size);
  if (refuses())
    return NULL;
  held_blocks -= ptr != NULL;
  return count_block(ALLOCATOR(realloc)(ptr, size));
}

REPLACEMENT void free(void *ptr) {
  if (ptr && is_watched())
    held_blocks--;
  ALLOCATOR(free)(ptr);
}

REPLACEMENT void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset) {
  if (is_watched() && refuses())
    return MAP_FAILED;
  void *mapping = ORIGINAL(mmap)(addr, len, prot, flags, fd, offset);
  if (is_watched() && mapping != MAP_FAILED)
    held_mappings++;
  return mapping;
}

REPLACEMENT int munmap(void *addr, size_t len) {
  if (is_watched())
    held_mappings--;
  return ORIGINAL(munmap)(addr, len);
}

typedef struct {
  void *(*routine)(void *);
  void *argument;
} thread_start;

static void *start_watched(void *given) {
  const thread_start start = *(thread_start *)given;
  free(given);
  watched = true;
  void *result = start.routine(start.argument);
  watched = false;
  return result;
}

// The C library keeps the stacks of ended threads, so what it allocates for one is not counted.
REPLACEMENT int pthread_create(pthread_t *newthread, const pthread_attr_t *attr,
                               void *(*start_routine)(void *), void *arg) {
  if (!is_watched())
    return ORIGINAL(pthread_create)(newthread, attr, start_routine, arg);
  if (refuses())
    return EAGAIN;
  watched = false;
  thread_start *start = malloc(sizeof *start);
  *start = (thread_start){start_routine, arg};
  const int error = ORIGINAL(pthread_create)(newthread, attr, start_watched, start);
  held_threads += !error;
  watched = true;
  return error;
}

REPLACEMENT int pthread_join(pthread_t th, void **thread_return) {
  const bool was_watched = watched;
  held_threads -= is_watched();
  watched = false;
  const int error = ORIGINAL(pthread_join)(th, thread_return);
  watched = was_watched;
  return error;
}

// Jansson 2.14 goes on, and may crash, when it cannot double its buffer for tokens. So a request of its that
// could be that one is not refused.
static void *allocate_for_jansson(size_t size) {
  if (size >= 32 && (size & (size - 1)) == 0 && is_watched())
    return count_block(ALLOCATOR(malloc)(size));
  return malloc(size);
}

__attribute__((constructor)) static void serve_jansson(void) {
  json_set_alloc_funcs(allocate_for_jansson, free);
}

bool tx_shares_blocks(void) { return !(splits_blocks && is_watched()); }

bool host_is_sanitized(void) { return sanitized_malloc != NULL; }
void host_split_blocks(bool split) { splits_blocks = split; }
void host_watch(bool watch) { watched = watch; }
int host_request_count(void) { return requests; }

void host_refuse(int nth, bool lasting) {
  first_refused = requests + nth;
  last_refused = lasting && nth ? INT_MAX : requests + nth;
}

host_holdings host_held(void) {
  host_holdings held = {held_blocks, held_mappings, held_threads, 0};
  for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++)
    held.descriptors += fcntl(descriptor, F_GETFD) >= 0;
  return held;
}
