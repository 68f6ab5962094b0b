// Definitions of sizes and types. Like bindings, they are only recorded.
#include "runtime/api/bind.h"
#include <string.h>

static const tx_declaration *definable(tx_program *program, const char *name) {
  int count;
  const tx_declaration *declarations = tx_module_declarations(program->module, &count);
  tx_speller speller = {.wanted = name};
  for (int k = 0; k < count; k++) {
    if (!tx_is_definable(&declarations[k]))
      continue;
    if (strcmp(declarations[k].name, name) == 0)
      return &declarations[k];
    tx_speller_offer(&speller, declarations[k].name);
  }
  TX_REFUSE(program->context, TX_ERROR_USAGE, "the program has no size or type `%s`%s", name,
            tx_suggestion(program->context, &speller));
}

static tx_definition *definition_of(const tx_program *program, const char *name) {
  TX_EACH (definition, program->definitions)
    if (definition->name == name)
      return definition;
  return NULL;
}

// In the place of the name's last value, so that defining it anew before each run does not grow the program.
static const char *keep_value(tx_program *program, const char *name, const char *value) {
  tx_writer *text = tx_map_get_text(&program->defined_texts, name);
  if (!text) {
    text = TX_NEW(&program->lasting, tx_writer);
    text->context = &program->lasting;
    tx_map_put_text(&program->lasting, &program->defined_texts, name, text);
  }
  text->length = 0;
  tx_write_bytes(text, value, strlen(value));
  return tx_written(text);
}

void tx_set_definition(tx_program *program, const tx_definition *given) {
  tx_require_argument(program, given->name, "the name");
  tx_require_argument(program, given->value, "the value");
  const tx_declaration *declaration = definable(program, given->name);
  tx_definition *definition = definition_of(program, declaration->name);
  if (definition && strcmp(definition->value, given->value) == 0)
    return;
  const char *value = keep_value(program, declaration->name, given->value);
  if (definition)
    definition->value = value;
  else
    TX_PUSH(&program->lasting, program->definitions, (tx_definition){declaration->name, value});
  int64_t number;
  program->stale |= declaration->kind != TX_DECLARED_BOUNDED_SIZE || !tx_plain_number(given->value, &number);
  tx_unsettle(program);
}

static void define(tx_program *program, void *given) { tx_set_definition(program, given); }

tx_status tx_define(tx_program *program, const char *name, const char *value) {
  return tx_call(program, define, &(tx_definition){name, value});
}
