// The handlers are there only while a kernel runs, so that a crash anywhere else is still a crash.
#include "tests/sim/trap.h"

#include "base/context.h"
#include <signal.h>

static const int signals[] = {SIGSEGV, SIGBUS};
static struct sigaction former_actions[TX_COUNT(signals)];
static stack_t former_stack;
static _Thread_local void (*report)(const void *address);

static void restore_actions(void) {
  for (int k = 0; k < TX_COUNT(signals); k++)
    sigaction(signals[k], &former_actions[k], NULL);
}

static void handle(int number, siginfo_t *info, void *state) {
  (void)number, (void)state;
  if (report)
    report(info->si_addr);
  restore_actions(); // another thread's fault, which now happens again
}

void tx_sim_set_trap(void (*trapped)(const void *address)) {
  static char stack[256 << 10];
  report = trapped;
  sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, &former_stack);
  const struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER};
  for (int k = 0; k < TX_COUNT(signals); k++)
    sigaction(signals[k], &action, &former_actions[k]);
}

void tx_sim_release_trap(void) {
  restore_actions();
  sigaltstack(&former_stack, NULL);
  report = NULL;
}
