// What the command needs of several ranks, beyond tx.h.
#include "runtime/program/ranks.h"
#include "runtime/inspect.h"
#include "runtime/program/program.h"

void tx_inspect_bind_whole(tx_program *program) { program->bindings.takes_whole = true; }

void tx_inspect_require_gpus(tx_context *context, int count) {
  int found = tx_gpu_start_driver(context, TX_NEW(context, tx_gpu));
  if (found < count && !tx_shares_one_gpu())
    TX_REFUSE(context, TX_ERROR_DEVICE, "--gpus %d needs so many GPUs, and this host has %d", count, found);
}

static void fetch_results(tx_program *program, void *argument) {
  tx_context *context = program->host.context;
  const tx_graph *graph = program->specialisation.graph;
  tx_tensor *results = *(tx_tensor **)argument = TX_NEW_ARRAY(context, tx_tensor, graph->results.count);
  for (int r = 0; r < graph->results.count; r++) {
    const char *name = graph->results.items[r].name;
    results[r] = tx_fetch_whole(context, &program->queue, tx_fetchable(program, name), name);
  }
  tx_await_ranks(&program->queue);
}

const tx_tensor *tx_inspect_results(tx_context *context, tx_program *program) {
  tx_tensor *results;
  tx_perform_or_fail(context, program, fetch_results, &results);
  return results;
}
