#include "ir/plan/plan.h"

bool tx_is_steady(const tx_plan *plan, const tx_buffer *buffer) {
  if (buffer->home == TX_HOME_PARAMETER)
    return plan->graph->parameters.items[buffer->number].kind != TX_PARAMETER_STATE;
  return buffer->home == TX_HOME_CONSTANTS || buffer->home == TX_HOME_PREPACKED;
}

void tx_for_each_launch(tx_steps steps, void (*visit)(void *state, int kernel), void *state) {
  TX_EACH (step, steps)
    switch (step->kind) {
    case TX_STEP_KERNEL: visit(state, step->kernel); break;
    case TX_STEP_BRANCH: tx_for_each_launch(step->body, visit, state); break;
    }
}
