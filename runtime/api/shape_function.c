// How the outputs' shapes follow from the inputs', for a framework that traces with symbolic shapes. The
// front end already has formulas for whatever depends on a bounded size. So the program is lowered with as
// many of its sizes bounded as it will bear, and with bounds as wide as it will bear.
#include "runtime/formats/json.h"
#include "runtime/program/program.h"
#include <jansson.h>

enum { LEAST_HEADROOM = 2, MOST_HEADROOM = 1 << 25 };

typedef struct {
  const tx_binding_table *table;
  tx_loose_sizes loose;
  json_t *description; // NULL for a trial
} loose_lowering;

static void add_formula(tx_context *context, json_t *list, tx_expr node) {
  if (tx_is_constant(node) && !tx_is_float(node->type)) {
    tx_json_add(context, list, json_integer(node->value.integer));
  } else if (node->op == TX_OP_SIZE) {
    tx_json_add(context, list, json_pack("[sI]", "size", (json_int_t)node->number));
  } else {
    bool is_arithmetic = node->op < TX_OP_CONSTANT && node->type == TX_I64;
    json_t *formula =
        tx_json_add(context, list, json_pack("[s]", is_arithmetic ? tx_ops[node->op].name : "other"));
    for (int k = 0; is_arithmetic && k < node->count; k++)
      add_formula(context, formula, node->operands[k]);
  }
}

static void put_shape(tx_context *context, json_t *tensors, const char *name, const tx_stage *stage) {
  json_t *shape = tx_json_put(context, tensors, name, json_array());
  for (int k = 0; k < stage->rank; k++)
    add_formula(context, shape, stage->shape[k]);
}

static void describe_graph(tx_context *context, json_t *description, const tx_graph *graph) {
  TX_EACH (size, graph->sizes)
    tx_json_add(context, json_object_get(description, "sizes"),
                json_pack("{sI sI sI}", "low", (json_int_t)size->value->range.low, "high",
                          (json_int_t)size->value->range.high, "value", (json_int_t)size->initial));
  TX_EACH (parameter, graph->parameters)
    if (!parameter->group)
      put_shape(context, json_object_get(description, "inputs"), parameter->name, parameter->stage);
  TX_EACH (result, graph->results)
    put_shape(context, json_object_get(description, "outputs"), result->name, result->stage);
}

static void lower(tx_context *context, void *argument) {
  const loose_lowering *attempt = argument;
  tx_bindings bindings = tx_bindings_of(context, attempt->table);
  bindings.loose = attempt->loose;
  const tx_graph *graph = tx_lower(context, attempt->table->source->module, &bindings);
  if (attempt->description)
    describe_graph(context, attempt->description, graph);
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
  json_t *json = tx_json_keep(context, json_pack("{s[] s{} s{}}", "sizes", "inputs", "outputs"));
  tx_scoped(context, lower, &(loose_lowering){&program->bindings, loosen(context, &program->bindings), json});
  *(const char **)text = tx_json_text(context, json, JSON_COMPACT);
}

tx_status tx_shape_function(tx_program *program, const char **json) {
  return tx_call(program, describe, json);
}
