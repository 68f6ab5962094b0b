// Programs that are made from another. They share no memory with it, so either may be freed first.
#include "runtime/program/program.h"
#include <string.h>

static void add_name(tx_program *program, tx_tensor_names *names, const char *name) {
  TX_EACH (earlier, *names)
    if (strcmp(*earlier, name) == 0)
      TX_REFUSE(program->context, TX_ERROR_USAGE, "`%s` is listed twice", name);
  TX_PUSH(&program->lasting, *names, tx_format(&program->lasting, "%s", name));
}

static const tx_gradients *copy_gradients(tx_program *program, const tx_gradients *original) {
  tx_gradients *gradients = TX_NEW(&program->lasting, tx_gradients);
  TX_EACH (name, original->outputs)
    add_name(program, &gradients->outputs, *name);
  TX_EACH (name, original->inputs)
    add_name(program, &gradients->inputs, *name);
  return gradients;
}

void tx_copy_source(tx_program *program, const tx_program *original) {
  if (!original || original->unusable)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "the original program is NULL, or was not compiled");
  program->module = tx_parse_bundle(&program->lasting, tx_module_bundle(program->context, original->module));
  program->options.tf32 |= original->options.tf32;
  TX_EACH (definition, original->definitions)
    tx_set_definition(program, definition);
  if (original->gradients)
    program->gradients = copy_gradients(program, original->gradients);
}

static tx_tensor_names listed(tx_program *program, const char *const *list, const char *what) {
  if (!list || !*list)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "a backward program needs at least one %s", what);
  tx_tensor_names names = {0};
  for (; *list; list++)
    TX_PUSH(program->context, names, *list);
  return names;
}

void tx_choose_gradients(tx_program *program, const char *const *outputs, const char *const *inputs) {
  if (program->gradients)
    TX_REFUSE(program->context, TX_ERROR_USAGE,
              "a backward program has no backward program\nhint: write the first derivative with `grad`");
  tx_gradients wanted = {listed(program, outputs, "output"), listed(program, inputs, "input")};
  program->gradients = copy_gradients(program, &wanted);
  tx_check_gradients(program->context, program->module, program->gradients);
}
