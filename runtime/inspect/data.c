// A program's inputs and results on the host: those that are made up, and those of the reference evaluator.
#include "ir/check/input_ranges.h"
#include "runtime/inspect.h"
#include "runtime/program/program.h"

bool tx_inspect_is_definable(const tx_program *program, const char *name) {
  return tx_find_definable(&program->source, name) != NULL;
}

static bool is_unbound(const tx_binding *input) {
  return input->role != TX_ROLE_GROUP && tx_is_missing(input);
}

tx_names tx_inspect_unbound(tx_context *context, const tx_program *program, const char **hint) {
  tx_names names = {0};
  TX_EACH (input, program->bindings.declared)
    if (is_unbound(*input)) {
      if (names.count == 0)
        *hint = tx_absence_hint(context, *input);
      TX_PUSH(context, names, (*input)->name);
    }
  return names;
}

const tx_tensor *tx_inspect_random_inputs(tx_context *context, const tx_program *program, uint64_t seed) {
  const tx_specialisation *specialisation = &program->specialisation;
  int count = specialisation->whole->parameters.count;
  bool *random = TX_NEW_ARRAY(context, bool, count);
  const void **integers = TX_NEW_ARRAY(context, const void *, count);
  for (int p = 0; p < count; p++) {
    const tx_binding *input = specialisation->tensors.items[p];
    random[p] = is_unbound(input);
    if (!random[p] && !input->group && !tx_is_float(input->stage->type))
      integers[p] = tx_whole_value(context, specialisation, input);
  }
  const tx_interval *ranges =
      tx_random_ranges(context, specialisation->whole, specialisation->sizes, random, integers);
  tx_tensor *tensors = TX_NEW_ARRAY(context, tx_tensor, count), *next = tensors;
  TX_EACH (input, program->bindings.declared)
    if (is_unbound(*input)) {
      const tx_stage *stage = tx_stage_of(specialisation->whole, *input);
      *next = tx_tensor_for(context, (*input)->name, stage, specialisation->sizes);
      tx_fill_random(next++, seed, ranges[(*input)->position],
                     tx_bounds_a_range(context, specialisation->whole, stage));
    }
  return tensors;
}

struct json_t *tx_inspect_metadata(const tx_program *program, tx_names results) {
  struct json_t *first = NULL;
  TX_EACH (group, program->bindings.declared)
    TX_EACH (name, results) {
      if ((*group)->metadata && tx_member_of((*group)->name, *name))
        return (*group)->metadata;
      first = !first && strchr(*name, '.') ? (*group)->metadata : first;
    }
  return first;
}

const tx_comparison *tx_inspect_check(tx_context *context, const tx_program *program, int64_t steps,
                                      const tx_tensor *results) {
  const tx_specialisation *specialisation = &program->specialisation;
  const void **parameters = TX_NEW_ARRAY(context, const void *, specialisation->whole->parameters.count);
  for (int p = 0; p < specialisation->whole->parameters.count; p++)
    parameters[p] = tx_whole_value(context, specialisation, specialisation->tensors.items[p]);
  tx_reference reference = {specialisation->whole,      specialisation->sizes, parameters, steps,
                            program->host.options.tf32, .finds_spoilers = true};
  return tx_check_results(context, &reference, results);
}
