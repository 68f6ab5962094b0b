// One order for all streams is one of those that a GPU may choose.
#include "tests/sim/queue.h"

#include "tests/sim/boundary.h"
#include "tests/sim/control.h"
#include "tests/sim/graph.h"
#include "tests/sim/memory.h"
#include "tests/sim/nccl.h"
#include <stdlib.h>
#include <string.h>

static const double MILLISECONDS_EACH = 0.01, MILLISECONDS_A_THREAD = 1e-5;

static struct {
  tx_sim_work *first, *last;
  uint64_t queued, done;
} lanes[TX_SIM_LANES];
static uint64_t last_graph_with_collectives; // by its place in the main lane
static double clock_milliseconds;
static int fault, overlap_count;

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

static void capture_work(tx_sim_stream *stream, const tx_sim_work *work) {
  tx_sim_capture *capture = stream->capture;
  capture->count++;
  if (capture->only_counts || (work->kind != TX_SIM_LAUNCH && work->kind != TX_SIM_COLLECTIVE))
    return;
  CUgraphNode node = work->group ? tx_sim_add_group(capture->graph, work->group)
                                 : tx_sim_add_node(capture->graph, work->launch);
  tx_sim_nodes *awaited = &stream->place.nodes;
  for (CUgraphNode *each = awaited->items; each < awaited->items + awaited->count; each++)
    if (tx_sim_add_edge(capture->graph, *each, node, work->overlaps && tx_sim_is_kernel(*each)))
      capture->spoiled = true;
  *awaited = (tx_sim_nodes){1, {node}};
}

// NCCL keeps collectives in the order of their launches, whether they are in graphs or not.
static void order_collectives(uint64_t *after, const tx_sim_work *work) {
  if (work->group)
    after[TX_SIM_MAIN_LANE] = TX_MAX(after[TX_SIM_MAIN_LANE], last_graph_with_collectives);
  if (work->has_collectives) {
    after[TX_SIM_COLLECTIVE_LANE] = lanes[TX_SIM_COLLECTIVE_LANE].queued;
    last_graph_with_collectives = lanes[TX_SIM_MAIN_LANE].queued + 1;
  }
}

// A record stays in the lane of the work before it, or it would make all later kernels wait for a collective.
static void queue_work(tx_sim_stream *stream, const tx_sim_work *given) {
  tx_sim_work *work = memcpy(tx_sim_zeros(sizeof *work), given, sizeof *work);
  if (work->kind == TX_SIM_LAUNCH)
    work->launch.arguments = tx_sim_copy_arguments(&work->launch);
  if (work->group)
    work->group = tx_sim_copy_group(work->group, false);
  if (work->kind == TX_SIM_RECORD)
    work->event->pending++;
  else
    stream->lane = work->group ? TX_SIM_COLLECTIVE_LANE : TX_SIM_MAIN_LANE;
  order_collectives(stream->place.after, work);
  memcpy(work->after, stream->place.after, sizeof work->after);
  const tx_sim_lane lane = stream->lane;
  *(lanes[lane].first ? &lanes[lane].last->next : &lanes[lane].first) = work;
  lanes[lane].last = work;
  stream->place.after[lane] = ++lanes[lane].queued;
}

void tx_sim_enqueue(CUstream handle, tx_sim_work work) {
  tx_sim_stream *stream = tx_sim_find_stream(handle);
  overlap_count += work.overlaps;
  if (stream->capture)
    capture_work(stream, &work);
  else
    queue_work(stream, &work);
  if (work.kind == TX_SIM_RECORD)
    work.event->place = stream->place;
}

void tx_sim_perform_group(const tx_sim_group *group) { fault = fault ? fault : tx_sim_run_group(group); }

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
  case TX_SIM_COLLECTIVE:
    tx_sim_perform_group(work->group);
    tx_sim_free_group(work->group);
    break;
  case TX_SIM_RECORD:
    work->event->pending--;
    work->event->recorded = true;
    work->event->milliseconds = clock_milliseconds;
    break;
  }
}

bool tx_sim_runs_collectives_early(void) { return tx_sim_configuration()->seed % 2 == 0; }

static bool can_go(tx_sim_lane lane) {
  return lanes[lane].first && lanes[lane].first->after[!lane] <= lanes[!lane].done;
}

// The older of the two first pieces of work can always go.
static void advance(tx_sim_lane wanted) {
  tx_sim_lane lane = tx_sim_runs_collectives_early() ? TX_SIM_COLLECTIVE_LANE : wanted;
  lane = can_go(lane) ? lane : !lane;
  tx_sim_work *work = lanes[lane].first;
  lanes[lane].first = work->next;
  perform(work);
  free(work);
  lanes[lane].done++;
}

static int wait_until(uint64_t main, uint64_t collectives) {
  while (lanes[TX_SIM_MAIN_LANE].done < main)
    advance(TX_SIM_MAIN_LANE);
  while (lanes[TX_SIM_COLLECTIVE_LANE].done < collectives)
    advance(TX_SIM_COLLECTIVE_LANE);
  return fault;
}

int tx_sim_wait(CUevent event) {
  if (event)
    wait_until(event->place.after[TX_SIM_MAIN_LANE], event->place.after[TX_SIM_COLLECTIVE_LANE]);
  if (!event || event->pending)
    wait_until(lanes[TX_SIM_MAIN_LANE].queued, lanes[TX_SIM_COLLECTIVE_LANE].queued);
  return fault;
}

int tx_sim_wait_for_stream(CUstream stream) {
  return wait_until(lanes[TX_SIM_MAIN_LANE].queued,
                    tx_sim_find_stream(stream)->place.after[TX_SIM_COLLECTIVE_LANE]);
}

int tx_sim_fault(void) { return fault; }
