// ucontext only gets a fiber onto its stack for the first time, as each of its switches is a system call.
// After that, _setjmp and _longjmp do the switching, which the fortified _longjmp would take for a bug.
#undef _FORTIFY_SOURCE
#include "tests/sim/fiber.h"

#include "base/sanitizer.h"
#include "tests/sim/memory.h"
#include <setjmp.h>
#include <stddef.h>
#include <ucontext.h>

enum { STACK_BYTES = 256 << 10, COLOURS = 64, CACHE_LINE = 64 };

struct tx_sim_fiber {
  jmp_buf start, stopped;
  void (*body)(void); // until it has started
  tx_sim_fiber *next_free, *next_made;
  const void *stack;
  size_t stack_bytes;
  void *locals; // those that AddressSanitizer keeps off the stack
};

static tx_sim_fiber host, *first_free, *last_made;
static jmp_buf maker;

// AddressSanitizer must know which stack is in use, to clear what a jump leaves on it. It tells a fiber that
// arrives where the last one was, which is how the host's stack becomes known.
#if TX_SANITIZED
static tx_sim_fiber *running = &host, *left;

static void depart(tx_sim_fiber *to, void **locals) {
  left = running;
  running = to;
  __sanitizer_start_switch_fiber(locals, to->stack, to->stack_bytes);
}

static void arrive(void *locals) {
  __sanitizer_finish_switch_fiber(locals, &left->stack, &left->stack_bytes);
}
#else
static tx_sim_fiber *const left = NULL;
static void depart(tx_sim_fiber *to, void **locals) { (void)to, (void)locals; }
static void arrive(void *locals) { (void)locals; }
#endif

static void wait_to_start(void) {
  tx_sim_fiber *const self = last_made;
  if (!_setjmp(self->start)) {
    arrive(NULL);
    depart(left, NULL);
    _longjmp(maker, 1);
  }
  arrive(NULL);
  void (*body)(void) = self->body;
  self->body = NULL;
  body();
}

static void make_fiber(void) {
  // Stacks that all began at the same place in a page would fight for the same few sets of the cache.
  static size_t count;
  const size_t top = STACK_BYTES - sizeof(tx_sim_fiber) - count++ % COLOURS * CACHE_LINE;
  char *stack = tx_sim_map(STACK_BYTES);
  tx_sim_fiber *fiber = (tx_sim_fiber *)(stack + top);
  *fiber = (tx_sim_fiber){.next_made = last_made, .stack = stack, .stack_bytes = top};
  last_made = fiber;
  tx_sim_give_fiber(fiber);

  ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = top};
  context.uc_link = NULL;
  makecontext(&context, wait_to_start, 0);
  static void *locals;
  if (!_setjmp(maker)) {
    depart(fiber, &locals);
    setcontext(&context);
  }
  arrive(locals);
}

tx_sim_fiber *tx_sim_host_fiber(void) { return &host; }

tx_sim_fiber *tx_sim_take_fiber(void (*body)(void)) {
  if (!first_free)
    make_fiber();
  tx_sim_fiber *fiber = first_free;
  first_free = fiber->next_free;
  fiber->body = body;
  return fiber;
}

void tx_sim_give_fiber(tx_sim_fiber *fiber) {
  fiber->next_free = first_free;
  first_free = fiber;
}

void tx_sim_give_all_fibers(void) {
  first_free = NULL;
  for (tx_sim_fiber *fiber = last_made; fiber; fiber = fiber->next_made)
    tx_sim_give_fiber(fiber);
}

void tx_sim_switch(tx_sim_fiber *from, tx_sim_fiber *to) {
  if (from && _setjmp(from->stopped)) {
    arrive(from->locals);
    return;
  }
  depart(to, from ? &from->locals : NULL);
  _longjmp(to->body ? to->start : to->stopped, 1);
}
