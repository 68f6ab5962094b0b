// How the outputs' shapes follow from the inputs', for a framework that traces with symbolic shapes. The
// front end already has formulas for whatever depends on a bounded size. So the program is lowered with as
// many of its sizes bounded as it will bear, and with bounds as wide as it will bear.
#include "runtime/program/program.h"
#include <inttypes.h>

enum { LEAST_HEADROOM = 2, MOST_HEADROOM = 1 << 25 };

typedef struct {
  const tx_binding_table *table;
  tx_loose_sizes loose;
  tx_writer *json; // NULL for a trial
} loose_lowering;

static void write_formula(tx_writer *json, tx_expr node) {
  if (tx_is_constant(node) && !tx_is_float(node->type)) {
    tx_write(json, "%" PRId64, node->value.integer);
    return;
  }
  if (node->op == TX_OP_SIZE) {
    tx_write(json, "[\"size\",%" PRId64 "]", node->number);
    return;
  }
  if (node->op >= TX_OP_CONSTANT || node->type != TX_I64) {
    tx_write(json, "[\"other\"]");
    return;
  }
  tx_write(json, "[\"%s\"", tx_ops[node->op].name);
  for (int k = 0; k < node->count; k++) {
    tx_write(json, ",");
    write_formula(json, node->operands[k]);
  }
  tx_write(json, "]");
}

// A declared name has no character that JSON would escape.
static void write_shape(tx_writer *json, bool first, const char *name, const tx_stage *stage) {
  tx_write(json, "%s\"%s\":[", first ? "" : ",", name);
  for (int k = 0; k < stage->rank; k++) {
    tx_write(json, "%s", k ? "," : "");
    write_formula(json, stage->shape[k]);
  }
  tx_write(json, "]");
}

static void write_graph(tx_writer *json, const tx_graph *graph) {
  tx_write(json, "{\"sizes\":[");
  TX_EACH (size, graph->sizes)
    tx_write(json, "%s{\"low\":%" PRId64 ",\"high\":%" PRId64 ",\"value\":%" PRId64 "}",
             size == graph->sizes.items ? "" : ",", size->value->range.low, size->value->range.high,
             size->initial);
  tx_write(json, "],\"inputs\":{");
  int written = 0;
  TX_EACH (parameter, graph->parameters)
    if (!parameter->group)
      write_shape(json, !written++, parameter->name, parameter->stage);
  tx_write(json, "},\"outputs\":{");
  TX_EACH (result, graph->results)
    write_shape(json, result == graph->results.items, result->name, result->stage);
  tx_write(json, "}}");
}

static void lower(tx_context *context, void *argument) {
  const loose_lowering *attempt = argument;
  tx_bindings bindings = tx_bindings_of(context, attempt->table);
  bindings.loose = attempt->loose;
  const tx_graph *graph = tx_lower(context, attempt->table->source->module, &bindings);
  if (attempt->json)
    write_graph(attempt->json, graph);
}

static tx_loose_sizes loosen(tx_context *context, const tx_binding_table *table) {
  loose_lowering trial = {table, {.headroom = LEAST_HEADROOM}, NULL};
  tx_declarations declarations = tx_module_declarations(table->source->module);
  TX_EACH (declared, declarations) {
    if (declared->kind != TX_DECLARED_SIZE || tx_defined_value(table->source, declared->name))
      continue;
    TX_PUSH(context, trial.loose.names, declared->name);
    trial.loose.names.count -= !tx_succeeds(context, lower, &trial);
  }
  trial.loose.headroom = MOST_HEADROOM;
  while (trial.loose.headroom > LEAST_HEADROOM && !tx_succeeds(context, lower, &trial))
    trial.loose.headroom /= 8;
  return trial.loose;
}

static void describe(tx_program *program, void *text) {
  tx_context *context = program->host.context;
  tx_require_argument(&program->host, text, "the address of the text");
  if (program->source.gradients)
    TX_MISUSE(context, "a backward program's outputs have the shapes of its inputs");
  tx_resolve_shapes(program);
  tx_writer json = {.context = context};
  tx_scoped(context, lower,
            &(loose_lowering){&program->bindings, loosen(context, &program->bindings), &json});
  *(const char **)text = tx_written(&json);
}

tx_status tx_shape_function(tx_program *program, const char **json) {
  return tx_call(program, describe, json);
}
