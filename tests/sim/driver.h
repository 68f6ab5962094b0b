// The driver's interface: it checks each call as the real one does, and hands the work to the queue. All
// devices share one memory and one queue, and one lock lets a single thread in at a time.
#pragma once

#include "tests/sim/control.h"

#define AS_DECLARATION(name, ...) int name(__VA_ARGS__);
TX_DRIVER_FUNCTIONS(AS_DECLARATION)
TX_DEPENDENT_LAUNCH_FUNCTIONS(AS_DECLARATION)
TX_GRAPH_LOOP_FUNCTIONS(AS_DECLARATION)

// Each needs all that those before it do. A thread in the relaxed mode of capture is spared NO_CAPTURE.
typedef enum { NOTHING, DRIVER, CONTEXT, NO_FAULT, NO_CAPTURE, NEVER_IN_CAPTURE } tx_sim_need;

// Gives the result that the call is refused with, or zero.
int tx_sim_begin_call(const char *function, tx_sim_need need);
void tx_sim_end_call(const int *refusal);

// A function that gives something back starts with ENTER alone. It does its work whatever it returns, so that
// all that is left over after a failure is the caller's leak.
#define ENTER(need) \
  __attribute__((cleanup(tx_sim_end_call))) const int refusal = tx_sim_begin_call(__func__, need)
#define DRIVER_CALL(need) \
  ENTER(need);            \
  if (refusal)            \
  return refusal

#define INVALID(format, ...) tx_sim_complain(TX_SIM_INVALID_VALUE, "%s: " format, __func__, __VA_ARGS__)

// Zeroed, and counted as live until it is freed.
void *tx_sim_new_resource(size_t bytes);
void tx_sim_free_resource(void *resource);

// That of this thread's current context, or -1.
int tx_sim_current_device(void);

// Does all the work of the queue, for a caller that is inside the simulator but has not passed the gate.
void tx_sim_finish_all(void);

typedef struct {
  int shared_bytes_a_block, threads_a_multiprocessor;
} tx_sim_limits;

tx_sim_limits tx_sim_device_limits(void);
