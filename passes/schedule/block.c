#include "passes/schedule/block.h"
#include "passes/cost.h"

enum { FEWEST_THREADS = 32, MOST_THREADS = 512, USUAL_THREADS = 128, MOST_PROBLEMS = 512 };

// Guesses: on the instructions, for finding elements in shared memory; and what a barrier costs a kernel's
// last wave.
static const double ADDRESSING_FACTOR = 2, PHASE_MICROSECONDS = 0.2;

int64_t tx_held_bytes(const tx_held_tensor *held, int problems) {
  int64_t elements = held->elements * problems;
  elements += elements / tx_elements_before_gap(held) * tx_gap_elements(held);
  return tx_divide_up(elements * tx_type_bytes(held->stage->type), TX_VECTOR_BYTES) * TX_VECTOR_BYTES;
}

static bool is_among(const tx_phases *phases, const tx_stage *stage) {
  TX_EACH (held, phases->held)
    if (held->stage == stage)
      return true;
  return false;
}

// What is not held is read where it lies.
static double count_bytes(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  double bytes = 0;
  TX_EACH (held, kernel->phases->held)
    bytes += (held->is_loaded + held->is_stored) * tx_stage_size(held->stage);
  TX_EACH (access, analysis->accesses)
    if (!is_among(kernel->phases, access->stage) && tx_find_stage(kernel->stages, access->stage) < 0)
      bytes += access->bytes;
  return bytes;
}

double tx_estimate_block(const tx_access_analysis *analysis) {
  const tx_phases *phases = analysis->kernel->phases;
  double instructions = 0;
  TX_EACH (map, phases->maps)
    instructions += (double)analysis->rows * (double)tx_most_values(map->column) *
                    tx_nodes_cost(tx_kernel_nodes(analysis->graph, map));
  return tx_launch_time(analysis->graph) +
         PHASE_MICROSECONDS * analysis->graph->threshold_scale * phases->maps.count +
         tx_memory_time(count_bytes(analysis)) + tx_compute_time(ADDRESSING_FACTOR * instructions);
}

// The geometric mean over the phases.
static double usual_elements(const tx_phases *phases) {
  double doublings = 0;
  TX_EACH (map, phases->maps)
    doublings += log2((double)tx_most_values(map->column));
  return exp2(doublings / phases->maps.count);
}

// A thread should have about one element in each phase, and small blocks wait less at their barriers.
void tx_list_block(const tx_access_analysis *analysis, tx_candidates *candidates) {
  const tx_phases *phases = analysis->kernel->phases;
  for (int problems = 1; problems <= MOST_PROBLEMS; problems *= 2) {
    int64_t bytes = 0;
    TX_EACH (held, phases->held)
      bytes += tx_held_bytes(held, problems);
    for (int threads = FEWEST_THREADS; threads <= MOST_THREADS && bytes <= TX_PLAIN_SHARED_BYTES;
         threads *= 2) {
      tx_block_params params = {threads, problems};
      double blocks = (double)tx_divide_up(analysis->rows, problems);
      TX_ADD_CANDIDATE(candidates, params,
                       tx_distance(threads, problems * usual_elements(phases)) +
                           tx_distance(threads, USUAL_THREADS) / 2 +
                           tx_shortfall(analysis, blocks * threads) / 2);
    }
  }
}

tx_schedule tx_describe_block(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_block_params *own = params;
  tx_write(text, "threads %d, problems %d", own->threads, own->problems);
  return tx_describe_launch(text, kernel, (tx_schedule){.threads = own->threads, .split = 1});
}
