#include "runtime/program/source.h"
#include "base/file.h"
#include "frontend/text.h"
#include <string.h>

const char *tx_suggestion(tx_context *context, const tx_speller *speller) {
  return speller->best ? tx_format(context, "; did you mean `%s`?", speller->best) : "";
}

// ---- Definitions

// Offers the speller each name on the way.
static const tx_declaration *search_definables(const tx_module *module, tx_speller *speller) {
  tx_declarations declarations = tx_module_declarations(module);
  TX_EACH (declared, declarations) {
    if (declared->kind >= TX_DECLARED_INPUT)
      continue;
    if (strcmp(declared->name, speller->wanted) == 0)
      return declared;
    tx_speller_offer(speller, declared->name);
  }
  return NULL;
}

const tx_declaration *tx_find_definable(const tx_program_source *source, const char *name) {
  return search_definables(source->module, &(tx_speller){.wanted = name});
}

static tx_definition *definition_of(const tx_program_source *source, const char *name) {
  TX_EACH (definition, source->definitions)
    if (strcmp(definition->name, name) == 0)
      return definition;
  return NULL;
}

const char *tx_defined_value(const tx_program_source *source, const char *name) {
  const tx_definition *definition = definition_of(source, name);
  return definition ? definition->value : NULL;
}

// In the place of the last value, so that defining it anew before each run does not grow the program.
static const char *keep_value(tx_program_source *source, const tx_declaration *declaration,
                              const char *value) {
  tx_context *lasting = &source->host->lasting;
  tx_writer *text = tx_map_get(&source->values, declaration);
  if (!text) {
    text = TX_NEW(lasting, tx_writer);
    text->context = lasting;
    tx_map_put(lasting, &source->values, declaration, text);
  }
  text->length = 0;
  tx_write_bytes(text, value, strlen(value));
  return tx_written(text);
}

const tx_declaration *tx_set_definition(tx_program_source *source, const tx_definition *given) {
  tx_host *host = source->host;
  tx_require_argument(host, given->name, "the name");
  tx_require_argument(host, given->value, "the value");
  tx_speller speller = {.wanted = given->name};
  const tx_declaration *declaration = search_definables(source->module, &speller);
  if (!declaration)
    TX_MISUSE(host->context, "the program has no size or type `%s`%s", given->name,
              tx_suggestion(host->context, &speller));
  tx_definition *old = definition_of(source, given->name);
  if (old && strcmp(old->value, given->value) == 0)
    return NULL;
  const char *value = keep_value(source, declaration, given->value);
  if (old)
    old->value = value;
  else
    TX_PUSH(&host->lasting, source->definitions, (tx_definition){declaration->name, value});
  return declaration;
}

// ---- Sources and saved programs

// The value of a bounded size belongs to a run, and is not saved.
static bool is_lasting(const tx_program_source *source, const tx_definition *definition) {
  const tx_declaration *declaration = tx_find_definable(source, definition->name);
  uint64_t size;
  if (declaration && (declaration->kind == TX_DECLARED_SIZE || declaration->kind == TX_DECLARED_AXIS))
    return tx_read_integer(definition->value, &size) && size <= INT64_MAX;
  return declaration && declaration->kind == TX_DECLARED_TYPE &&
         tx_type_named(definition->value, &(tx_dtype){0});
}

tx_saved tx_source_to_save(tx_context *context, const tx_program_source *source) {
  if (source->gradients)
    TX_MISUSE(context,
              "a backward program cannot be saved\nhint: write its gradients as outputs, with `grad`");
  tx_saved saved = {.bundle = tx_module_bundle(context, source->module),
                    .tf32 = source->host->options.tf32,
                    .memory_limit = source->host->options.memory_limit};
  TX_EACH (definition, source->definitions)
    if (is_lasting(source, definition))
      TX_PUSH(context, saved.definitions, *definition);
  return saved;
}

// From the program that this one is opened or copied from. The caller's own limit comes first.
static void inherit_options(tx_options *options, bool tf32, size_t memory_limit) {
  options->tf32 |= tf32;
  options->memory_limit = options->memory_limit ? options->memory_limit : memory_limit;
}

static const tx_embedded_cache *open_saved(tx_program_source *source, const char *path, tx_source text) {
  tx_host *host = source->host;
  tx_saved saved = tx_saved_read(host->context, &host->lasting, path, text.text, text.length);
  source->module = tx_parse_bundle(&host->lasting, saved.bundle);
  inherit_options(&host->options, saved.tf32, saved.memory_limit);
  TX_EACH (definition, saved.definitions) {
    if (!is_lasting(source, definition))
      TX_REFUSE(host->context, TX_ERROR_PROGRAM,
                "%s: the saved program is damaged: it defines `%s` as `%s`, which suits no fixed size or "
                "type in it",
                path, tx_printable(host->context, definition->name),
                tx_printable(host->context, definition->value));
    tx_set_definition(source, definition);
  }
  return saved.embedded;
}

const tx_embedded_cache *tx_open_source(tx_program_source *source, tx_source text) {
  tx_host *host = source->host;
  tx_require_argument(host, text.text ? text.text : text.path, "the program's source or path");
  if (!text.text && !tx_read_file(host->context, &text, TX_LARGEST_SAVED + 1))
    TX_MISUSE(host->context, "cannot open %s: %m", text.path);
  const char *path = text.path ? text.path : host->options.path ? host->options.path : "<source>";
  if (text.length > TX_LARGEST_SAVED)
    TX_REFUSE(host->context, TX_ERROR_PROGRAM, "%s is too large to be a program", path);
  if (tx_is_saved(text.text, text.length))
    return open_saved(source, path, text);
  source->module = tx_parse(&host->lasting, tx_format(&host->lasting, "%s", path), text.text, text.length);
  return NULL;
}

// ---- Programs that are made from another

static void add_name(tx_host *host, tx_tensor_names *names, const char *name) {
  TX_EACH (earlier, *names)
    if (strcmp(*earlier, name) == 0)
      TX_MISUSE(host->context, "`%s` is listed twice", name);
  TX_PUSH(&host->lasting, *names, tx_format(&host->lasting, "%s", name));
}

void tx_copy_source(tx_program_source *source, const tx_program_source *original) {
  tx_host *host = source->host;
  source->module = tx_parse_bundle(&host->lasting, tx_module_bundle(host->context, original->module));
  inherit_options(&host->options, original->host->options.tf32, original->host->options.memory_limit);
  TX_EACH (definition, original->definitions)
    tx_set_definition(source, definition);
  if (!original->gradients)
    return;
  tx_gradients *gradients = TX_NEW(&host->lasting, tx_gradients);
  TX_EACH (name, original->gradients->outputs)
    add_name(host, &gradients->outputs, *name);
  TX_EACH (name, original->gradients->inputs)
    add_name(host, &gradients->inputs, *name);
  source->gradients = gradients;
}

static void add_names(tx_host *host, tx_tensor_names *names, const char *const *list, const char *what) {
  if (!list || !*list)
    TX_MISUSE(host->context, "a backward program needs at least one %s", what);
  for (; *list; list++)
    add_name(host, names, *list);
}

void tx_choose_gradients(tx_program_source *source, const char *const *outputs, const char *const *inputs) {
  tx_host *host = source->host;
  if (source->gradients)
    TX_MISUSE(host->context,
              "a backward program has no backward program\nhint: write the first derivative with `grad`");
  tx_gradients *gradients = TX_NEW(&host->lasting, tx_gradients);
  add_names(host, &gradients->outputs, outputs, "output");
  add_names(host, &gradients->inputs, inputs, "input");
  source->gradients = gradients;
  tx_check_gradients(host->context, source->module, gradients);
}
