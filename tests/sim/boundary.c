#include "tests/sim/boundary.h"

#include "tests/sim/sim.h"

// ThreadSanitizer's functions, which are NULL where it is not linked.
#define OPTIONAL(name) __asm__(name) __attribute__((weak))
void begin_ignoring_locks(const char *file, int line) OPTIONAL("AnnotateIgnoreSyncBegin");
void end_ignoring_locks(const char *file, int line) OPTIONAL("AnnotateIgnoreSyncEnd");
void begin_ignoring_accesses(const char *file, int line) OPTIONAL("AnnotateIgnoreWritesBegin");
void end_ignoring_accesses(const char *file, int line) OPTIONAL("AnnotateIgnoreWritesEnd");
void *current_fiber(void) OPTIONAL("__tsan_get_current_fiber");
void *create_fiber(unsigned flags) OPTIONAL("__tsan_create_fiber");
void switch_to_fiber(void *fiber, unsigned flags) OPTIONAL("__tsan_switch_to_fiber");

enum { WITHOUT_ORDERING = 1 };

static _Thread_local bool inside;

bool tx_sim_has_thread_sanitizer(void) { return create_fiber != NULL; }

static void begin_ignoring(void) {
  begin_ignoring_locks(__FILE__, __LINE__);
  begin_ignoring_accesses(__FILE__, __LINE__);
}

static void end_ignoring(void) {
  end_ignoring_accesses(__FILE__, __LINE__);
  end_ignoring_locks(__FILE__, __LINE__);
}

void tx_sim_enter(void) {
  inside = true;
  if (tx_sim_has_thread_sanitizer())
    begin_ignoring();
}

void tx_sim_leave(void) {
  inside = false;
  if (tx_sim_has_thread_sanitizer())
    end_ignoring();
}

bool tx_sim_is_inside(void) { return inside; }

// A setjmp on another stack would make the sanitizer forget the library's own, so to it all kernels are one
// fiber.
static void *kernels, *caller;

void tx_sim_enter_kernel(void) {
  if (!tx_sim_has_thread_sanitizer())
    return;
  caller = current_fiber();
  kernels = kernels ? kernels : create_fiber(0);
  switch_to_fiber(kernels, WITHOUT_ORDERING);
  begin_ignoring();
}

void tx_sim_leave_kernel(void) {
  if (!tx_sim_has_thread_sanitizer())
    return;
  end_ignoring();
  switch_to_fiber(caller, WITHOUT_ORDERING);
}
