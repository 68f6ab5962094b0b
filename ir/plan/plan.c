#include "ir/plan/plan.h"

bool tx_is_read_only(const tx_plan *plan, const tx_buffer *buffer) {
  if (buffer->home == TX_HOME_PARAMETER)
    return plan->graph->parameters.items[buffer->number].kind != TX_PARAMETER_STATE;
  return buffer->home == TX_HOME_CONSTANTS || buffer->home == TX_HOME_PREPACKED;
}

tx_interval tx_kernels_in(const tx_plan *plan, const tx_loop *loop) {
  tx_interval range = {0, -1};
  for (int k = 0; k < plan->kernels.count; k++)
    if (tx_is_within(tx_loop_around(plan->kernels.items[k]), loop))
      range = (tx_interval){range.high < 0 ? k : range.low, k};
  return range;
}

bool tx_has_host_rounds(const tx_plan *plan, const tx_loop *loop) {
  tx_interval kernels = tx_kernels_in(plan, loop);
  return kernels.high >= 0 && plan->kernels.items[kernels.low]->loop != loop;
}

bool tx_has_rounds(const tx_plan *plan, const tx_step *step) {
  if (step->kind != TX_STEP_LOOP)
    return false;
  const tx_step *first = step;
  while (first->kind != TX_STEP_KERNEL)
    first = first->body.items;
  return plan->kernels.items[first->kernel]->loop != step->loop;
}

int64_t tx_rounds_laid_out(const tx_step *loop) {
  int64_t most = TX_MAX(loop->loop->bound->range.high, 0);
  return loop->stride == 0 ? most : tx_is_fixed(loop->loop) ? most % loop->stride : 0;
}

static double bytes_of(const tx_stage *stage) {
  return (double)tx_stage_elements(stage) * tx_type_bytes(stage->type);
}

tx_footprint tx_footprint_of(const tx_plan *plan) {
  tx_footprint footprint = {0};
  TX_EACH (parameter, plan->graph->parameters) {
    footprint.by_kind[parameter->kind] += bytes_of(parameter->stage);
    footprint.tensors += bytes_of(parameter->stage);
  }
  TX_EACH (result, plan->graph->results)
    footprint.outputs += result->state < 0 ? bytes_of(result->stage) : 0;
  footprint.tensors += footprint.outputs;
  footprint.total = footprint.tensors + (double)plan->scratch_bytes + (double)plan->constant_bytes +
                    (double)plan->prepacked_bytes;
  return footprint;
}

double tx_run_time(const tx_plan *plan) {
  double microseconds = 0;
  TX_EACH (kernel, plan->kernels)
    microseconds += tx_is_one_time(*kernel) ? 0 : (*kernel)->microseconds;
  return microseconds;
}
