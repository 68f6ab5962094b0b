#include "ir/plan/plan.h"

bool tx_is_read_only(const tx_plan *plan, const tx_buffer *buffer) {
  if (buffer->home == TX_HOME_PARAMETER)
    return plan->graph->parameters.items[buffer->number].kind != TX_PARAMETER_STATE;
  return buffer->home == TX_HOME_CONSTANTS || buffer->home == TX_HOME_PREPACKED;
}
