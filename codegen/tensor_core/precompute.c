#include "codegen/tensor_core/precompute.h"
#include "ir/affine.h"

// For one turn of a rolled loop: enough independent work to fill the pipelines, in little code.
enum { ROUND_COLUMNS = 32 };

void tx_declare_condition_bits(tx_emitter *emitter, tx_pair_variable condition) {
  if (!condition.value)
    return;
  tx_fetch_loads(emitter, &(tx_fragment){0}, (tx_exprs){&condition.value, 1, 1}); // such as a seed
  TX_LINE(emitter, "u64 condition_bits;");
}

typedef struct {
  tx_graph *graph;
  const tx_fragment *fragment;
} strength_reducer;

// A hash begins by multiplying a position, whose part within the fragment is a constant once that is
// unrolled. The CUDA compiler does not distribute the product over the two parts, since it has been widened.
static tx_expr distribute(void *state, tx_expr original, tx_expr node) {
  const strength_reducer *reducer = state;
  tx_graph *graph = reducer->graph;
  (void)original;
  if (node->op != TX_OP_MULTIPLY || node->type != TX_U64 || !tx_is_constant(node->operands[1]) ||
      node->operands[0]->op != TX_OP_CONVERT || node->operands[0]->operands[0]->type != TX_I64)
    return node;
  tx_expr position = node->operands[0]->operands[0], factor = node->operands[1], zero = tx_integer(graph, 0),
          loops[] = {reducer->fragment->step, reducer->fragment->lane},
          first = tx_substitute(graph, position, loops, (tx_expr[]){zero, zero}, TX_COUNT(loops)),
          rest = tx_subtract(graph, position, first);
  return tx_add(graph, tx_multiply(graph, tx_convert(graph, first, TX_U64), factor),
                tx_multiply(graph, tx_convert(graph, rest, TX_U64), factor));
}

void tx_emit_condition_bits(tx_subtile subtile, int columns, tx_pair_variable condition) {
  tx_emitter *emitter = subtile.tiling->emitter;
  tx_graph *graph = emitter->graph;
  if (!condition.value)
    return;
  int width = TX_MIN(columns, ROUND_COLUMNS);
  TX_LINE(emitter, "condition_bits = 0;");
  tx_expr round = tx_open_count(emitter, "ROLLED", "round", columns / width);
  subtile.left = tx_times(graph, round, width);
  tx_fragment fragment;
  tx_place_values(&subtile, &condition.value, 1, width, &fragment);
  tx_rewrite(graph, &condition.value, 1, distribute, &(strength_reducer){graph, &fragment});
  TX_LINE(emitter, "u32 bits = 0;");
  tx_elements elements = {.fragment = &fragment, .values = {&condition.value, 1, 1}};
  tx_begin_elements(emitter, &elements);
  const char *holds = tx_text(emitter, condition.value);
  TX_LINE(emitter, "set_bit(bits, %s, %s);", tx_text(emitter, tx_accumulator_number(graph, &fragment)),
          holds);
  tx_end_elements(emitter, &elements);
  TX_LINE(emitter, "condition_bits |= u%d(bits) << (%s);", columns > 64 ? 64 : 32,
          tx_text(emitter, tx_times(graph, round, width / 2)));
  tx_close(emitter);
}

tx_expr tx_with_condition_bit(tx_emitter *emitter, const tx_fragment *fragment, tx_pair_variable condition,
                              tx_expr value) {
  tx_graph *graph = emitter->graph;
  if (!condition.value || !value)
    return value;
  tx_expr number = tx_convert(graph, tx_accumulator_number(graph, fragment), TX_U64),
          one = tx_constant(graph, TX_U64, (tx_scalar){.integer = 1}),
          bit = tx_and(graph, tx_named_value(emitter, TX_U64, "condition_bits"),
                       tx_binary(graph, TX_OP_SHIFT_LEFT, one, number)),
          holds = tx_binary(graph, TX_OP_NOT_EQUAL, bit, tx_zero(graph, TX_U64));
  return tx_substitute(graph, value, &condition.variable, &holds, 1);
}
