// The plan: a program as kernels, the steps that launch them, and the memory that they use.
#pragma once

#include "ir/plan/target.h"
#include "ir/plan/template.h"

typedef enum {
  TX_HOME_PARAMETER, // the memory of the graph's parameter `number`; a state's is also written
  TX_HOME_OUTPUT,    // that of its result `number`
  TX_HOME_SCRATCH,   // at `offset` in the plan's scratch
  TX_HOME_CONSTANTS, // at `offset` in the plan's constants
  TX_HOME_PREPACKED, // at `offset` in what the one-time kernels leave for all runs
  TX_HOME_SHARED,    // only in the shared memory of the one kernel that uses it
} tx_home;

// Where a stage is stored. A tensor that a bounded size makes empty is never touched.
typedef struct {
  tx_home home;
  int number;
  size_t offset, bytes; // with every bounded size at its largest
  tx_dtype type;
} tx_buffer;

// Every offset is a multiple of 256 bytes.
static inline size_t tx_aligned_bytes(size_t bytes) { return (bytes + 255) / 256 * 256; }

typedef enum {
  TX_STEP_KERNEL, // launches the plan's kernel number `kernel`
  TX_STEP_BRANCH, // `body` matters only if all `conditions` hold. The host does not wait to find out: it
                  // launches the body, whose kernels test them and end at once.
  TX_STEP_LOOP,   // `body` is a round of `loop`, or one kernel that runs them all. If data ends the loop, the
                  // kernels test that too.
} tx_step_kind;

typedef TX_VECTOR(struct tx_step) tx_steps;

typedef struct tx_step {
  tx_step_kind kind;
  int kernel;
  tx_exprs conditions;
  const tx_loop *loop;
  int stride; // the GPU repeats so many rounds at a time, if it can; 0 if each round has launches of its own
  tx_steps body;
} tx_step;

typedef struct {
  tx_graph *graph; // after the passes; parameters, results, sizes and sites are numbered as in the original
  tx_variant variant;
  const tx_template *const *templates; // that its kernels choose from, up to a NULL
  TX_VECTOR(tx_kernel *) kernels;      // by number: those of `run`, then the one-time kernels of `prepack`
  int launches;                        // how many `run` has
  tx_steps prepack, run;               // what is done once when the weights are bound, and what each run does
  tx_buffer **buffers;                 // by stage id; NULL for a stage that never reaches memory
  size_t scratch_bytes, prepacked_bytes;
  bool has_strides;      // some step does
  size_t rounds_offset;  // in the scratch, of an i64 for each loop: the round at which its stride began
  const void *constants; // to be copied to the device once
  size_t constant_bytes;
  tx_sites economies; // in words: what it gives up for the sake of memory, besides recomputing
} tx_plan;

// The bytes on the GPU, with every bounded size at its largest, but for what a schedule asks for.
typedef struct {
  double by_kind[TX_PARAMETER_STATE + 1], outputs;
  double tensors; // all of those
  double total;   // with the scratch, the constants and what is prepacked
} tx_footprint;

tx_footprint tx_footprint_of(const tx_plan *plan);
// Of a run, by the model, in microseconds.
double tx_run_time(const tx_plan *plan);

// The first and last positions among the kernels of those in a loop. There are none if the first is greater.
tx_interval tx_kernels_in(const tx_plan *plan, const tx_loop *loop);
// Whether the host launches a loop's body once for each round.
bool tx_has_host_rounds(const tx_plan *plan, const tx_loop *loop);
bool tx_has_rounds(const tx_plan *plan, const tx_step *step); // whether it is such a loop
// The rounds of such a loop that are in no stride, and so have their own nodes in a CUDA graph.
int64_t tx_rounds_laid_out(const tx_step *loop);

// Programmatic dependent launch: whether a kernel may start, and do what needs no result, while the one
// before it still runs.
static inline bool tx_is_dependent_launch(const tx_plan *plan, const tx_kernel *kernel) {
  return tx_target_can(&plan->variant.target, TX_CAN_DEPENDENT_LAUNCH) &&
         (plan->launches > 1 || (tx_loop_around(kernel) && !kernel->loop)) && !tx_is_one_time(kernel);
}
// Whether no kernel of a run writes to it.
bool tx_is_read_only(const tx_plan *plan, const tx_buffer *buffer);

void tx_print_plan(tx_writer *writer, const tx_plan *plan);
// The stages as a Graphviz graph, with a box around each kernel.
void tx_print_plan_dot(tx_writer *writer, const tx_plan *plan);
