// A module costs as much to compile as a dozen small kernels, so their number is limited.
// The distinct kernels go to them round-robin. One alone in its module is as the tuner compiled it, and so is
// in the cache.
#include "runtime/cuda/modules.h"
#include "runtime/cache/keys.h"

static const char *emit_module(tx_context *context, tx_module_entry *entries, int count, int module) {
  TX_VECTOR(const tx_code *) codes = {0};
  for (int k = 0; k < count; k++)
    if (entries[k].module == module)
      TX_PUSH(context, codes, entries[k].code);
  const char **names = TX_NEW_ARRAY(context, const char *, codes.count);
  const char *source = tx_emit_module(context, codes.items, codes.count, names);
  for (int k = 0; k < count; k++)
    if (entries[k].module == module)
      entries[k].name = *names++;
  return source;
}

tx_modules tx_emit_modules(tx_context *context, const tx_plan *plan, tx_choices choices) {
  int count = plan->kernels.count, distinct = 0;
  tx_module_entry *entries = TX_NEW_ARRAY(context, tx_module_entry, count);
  tx_key *keys = TX_NEW_ARRAY(context, tx_key, count);
  for (int k = 0; k < count; k++) {
    const tx_kernel *kernel = plan->kernels.items[k];
    entries[k].code = tx_emit_kernel(plan, kernel, &kernel->schedules.items[choices.schedules[k]]);
    keys[k] = tx_code_key(entries[k].code);
  }
  const int *firsts = tx_first_equals(context, keys, count);
  for (int k = 0; k < count; k++)
    entries[k].module = entries[k].code->is_collective ? -1
                        : firsts[k] == k               ? distinct++ % choices.most_modules
                                                       : entries[firsts[k]].module;
  int modules = TX_MIN(distinct, choices.most_modules);
  tx_unit *units = TX_NEW_ARRAY(context, tx_unit, modules);
  for (int m = 0; m < modules; m++)
    units[m].source = emit_module(context, entries, count, m);
  return (tx_modules){units, modules, entries};
}
