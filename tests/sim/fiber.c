// ucontext only gets a fiber onto its stack for the first time, as each of its switches is a system call.
// After that, _setjmp and _longjmp do the switching, which the fortified _longjmp would take for a bug.
#undef _FORTIFY_SOURCE
#include "tests/sim/fiber.h"

#include "tests/sim/memory.h"
#include <setjmp.h>
#include <stddef.h>
#include <ucontext.h>

enum { STACK_BYTES = 256 << 10, COLOURS = 64, CACHE_LINE = 64 };

struct tx_sim_fiber {
  jmp_buf start, stopped;
  void (*body)(void); // until it has started
  tx_sim_fiber *next_free, *next_made;
};

static tx_sim_fiber host, *first_free, *last_made;
static jmp_buf maker;

static void wait_to_start(void) {
  tx_sim_fiber *const self = last_made;
  if (!_setjmp(self->start))
    _longjmp(maker, 1);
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
  fiber->next_made = last_made;
  last_made = fiber;
  tx_sim_give_fiber(fiber);

  ucontext_t context;
  getcontext(&context);
  context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = top};
  context.uc_link = NULL;
  makecontext(&context, wait_to_start, 0);
  if (!_setjmp(maker))
    setcontext(&context);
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
  if (from && _setjmp(from->stopped))
    return;
  _longjmp(to->body ? to->start : to->stopped, 1);
}
