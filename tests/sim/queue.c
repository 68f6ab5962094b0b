// One order for all streams is one of those that a GPU may choose.
#include "tests/sim/queue.h"

#include "tests/sim/boundary.h"
#include "tests/sim/control.h"
#include "tests/sim/graph.h"
#include "tests/sim/memory.h"
#include <stdlib.h>
#include <string.h>

static const double MILLISECONDS_EACH = 0.01, MILLISECONDS_A_THREAD = 1e-5;

static tx_sim_work *first, **last_link = &first;
static double clock_milliseconds;
static int fault, overlap_count;

static tx_sim_capture capture;

void **tx_sim_copy_arguments(const tx_sim_launch *launch) {
  const tx_sim_parameter *parameters = launch->kernel->parameters;
  int count = 0;
  while (parameters[count].size)
    count++;
  void **copies = tx_sim_zeros((count + 1) * sizeof *copies);
  for (int k = 0; k < count; k++) {
    tx_sim_require(!posix_memalign(&copies[k], _Alignof(CUtensorMap), parameters[k].size), "allocate memory");
    memcpy(copies[k], launch->arguments[k], parameters[k].size);
  }
  return copies;
}

void tx_sim_free_arguments(void **arguments) {
  for (void **argument = arguments; *argument; argument++)
    free(*argument);
  free(arguments);
}

int tx_sim_check_pointers(const tx_sim_launch *launch) {
  const tx_sim_kernel *kernel = launch->kernel;
  for (int k = 0; kernel->parameters[k].size; k++) {
    const void *pointer = NULL;
    if (kernel->parameters[k].is_pointer)
      memcpy(&pointer, launch->arguments[k], sizeof pointer);
    if (pointer && !tx_sim_region_holding(pointer, 0))
      return tx_sim_complain(TX_SIM_INVALID_VALUE, "launch of %s: argument %d points to %s", kernel->name, k,
                             tx_sim_describe_address(pointer));
  }
  return CUDA_SUCCESS;
}

int tx_sim_overlap_count(void) { return overlap_count; }

void tx_sim_count_overlaps(int count) { overlap_count += count; }

void tx_sim_enqueue(CUstream stream, tx_sim_work work) {
  overlap_count += work.overlaps;
  if (tx_sim_is_capturing(stream)) {
    capture.count++;
    return;
  }
  if (work.kind == TX_SIM_LAUNCH)
    work.launch.arguments = tx_sim_copy_arguments(&work.launch);
  if (work.kind == TX_SIM_RECORD)
    work.event->pending++;
  *last_link = memcpy(tx_sim_zeros(sizeof work), &work, sizeof work);
  last_link = &(*last_link)->next;
}

void tx_sim_perform_launch(const tx_sim_launch *launch) {
  tx_sim_enter_kernel();
  fault = fault ? fault : tx_sim_run(launch);
  tx_sim_leave_kernel();
  clock_milliseconds += MILLISECONDS_EACH + MILLISECONDS_A_THREAD * launch->blocks * launch->threads;
}

static void perform(const tx_sim_work *work) {
  clock_milliseconds += work->kind == TX_SIM_LAUNCH || work->kind == TX_SIM_GRAPH ? 0 : MILLISECONDS_EACH;
  switch (work->kind) {
  case TX_SIM_COPY: memmove(work->to, work->from, work->bytes); break;
  case TX_SIM_FILL: memset(work->to, work->value, work->bytes); break;
  case TX_SIM_LAUNCH:
    tx_sim_perform_launch(&work->launch);
    tx_sim_free_arguments(work->launch.arguments);
    break;
  case TX_SIM_GRAPH: {
    const int result = tx_sim_run_graph(work->graph);
    fault = fault ? fault : result;
    break;
  }
  case TX_SIM_RECORD:
    work->event->pending--;
    work->event->recorded = true;
    work->event->milliseconds = clock_milliseconds;
    break;
  }
}

int tx_sim_wait(CUevent event) {
  while (first && (!event || event->pending)) {
    tx_sim_work *work = first;
    first = work->next;
    perform(work);
    free(work);
  }
  if (!first)
    last_link = &first;
  return fault;
}

int tx_sim_fault(void) { return fault; }

// The graph is the caller's, and so is not counted among the resources.
void tx_sim_begin_capture(CUstream stream) {
  tx_sim_enter();
  capture = (tx_sim_capture){stream, .graph = tx_sim_new_graph()};
  tx_sim_leave();
}

int tx_sim_end_capture(void) {
  tx_sim_free_graph(capture.graph);
  capture.stream = NULL;
  return capture.spoiled ? -1 : capture.count;
}

CUgraph tx_sim_take_capture(void) {
  capture.stream = NULL;
  tx_sim_count_resources(+1);
  return capture.spoiled ? NULL : capture.graph;
}

tx_sim_capture *tx_sim_present_capture(void) { return &capture; }

bool tx_sim_is_capturing(CUstream stream) { return stream && stream == capture.stream; }

int tx_sim_refuse_in_capture(const char *function) {
  if (!capture.stream)
    return 0;
  capture.spoiled = true;
  return tx_sim_complain(TX_SIM_CAPTURE_UNSUPPORTED, "%s while a stream is being captured", function);
}
