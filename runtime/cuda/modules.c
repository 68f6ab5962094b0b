// A module costs as much to compile as a dozen small kernels, so there are only as many as there are threads.
// The distinct kernels are dealt out among them. One alone in its module is as the tuner compiled it, and so
// is in the cache.
#include "runtime/cuda/modules.h"
#include "runtime/cuda/launcher.h"

const tx_code **tx_emit_plan(tx_context *context, const tx_plan *plan, const int *schedules) {
  const tx_code **codes = TX_NEW_ARRAY(context, const tx_code *, plan->kernels.count);
  for (int k = 0; k < plan->kernels.count; k++) {
    const tx_kernel *kernel = plan->kernels.items[k];
    codes[k] = tx_emit_kernel(plan, kernel, &kernel->schedules.items[schedules[k]]);
  }
  return codes;
}

tx_modules tx_deal_modules(tx_context *context, const tx_plan *plan, tx_choices choices) {
  int count = plan->kernels.count, distinct = 0, most = TX_MIN(choices.hands, count);
  const tx_code **codes = tx_emit_plan(context, plan, choices.schedules);
  tx_key *keys = TX_NEW_ARRAY(context, tx_key, count);
  for (int k = 0; k < count; k++)
    keys[k] = tx_code_key(codes[k]);
  const int *firsts = tx_first_equals(context, keys, count);
  struct {
    TX_VECTOR(const tx_code *) codes;
    const char **entries;
  } *hands = tx_allocate(context, (size_t)most, sizeof *hands);
  int *turns = TX_NEW_ARRAY(context, int, count);
  for (int k = 0; k < count; k++) {
    turns[k] = firsts[k] == k ? distinct++ : turns[firsts[k]];
    if (firsts[k] == k)
      TX_PUSH(context, hands[turns[k] % most].codes, codes[k]);
  }
  int modules = TX_MIN(distinct, most);
  tx_unit *units = TX_NEW_ARRAY(context, tx_unit, modules);
  for (int m = 0; m < modules; m++) {
    hands[m].entries = TX_NEW_ARRAY(context, const char *, hands[m].codes.count);
    units[m].source = tx_emit_module(context, hands[m].codes.items, hands[m].codes.count, hands[m].entries);
  }
  tx_dealt_kernel *kernels = TX_NEW_ARRAY(context, tx_dealt_kernel, count);
  for (int k = 0; k < count; k++)
    kernels[k] =
        (tx_dealt_kernel){codes[k], turns[k] % most, hands[turns[k] % most].entries[turns[k] / most]};
  return (tx_modules){units, modules, kernels};
}
