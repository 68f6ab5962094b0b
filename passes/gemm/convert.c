#include "passes/gemm/convert.h"
#include "passes/cost.h"
#include "passes/graph/prepack.h"

enum {
  MOST_INSTRUCTIONS = 12, // for an element
  MOST_MAPS = 3,          // one after another
  SMALL_SHARE = 16        // the tensors that are read beside the tiles are at least so many times smaller
};

// On the tensor cores' time, from products on an H200. Converting A takes the same time however many columns
// then share it, up to those of the widest tile.
typedef struct {
  double of_a, of_both; // the first is for 64 columns
  int most_columns;
} slowdown;
static const slowdown WHOLE = {0.25, 0.65, 256}, SPLIT = {0.36, 0.8, 128};
static const double INSTRUCTION_SHARE = 0.05; // of the time; an estimate

void tx_note_operand_source(tx_graph *graph, tx_operand_sources *sources, tx_stage *stage,
                            const tx_usage *usage) {
  tx_note_needs(graph, &sources->needs, stage, usage->is_result);
  if (stage->kind == TX_STAGE_MAP && usage->uses.count == 1 && !usage->is_result && !stage->must_store)
    tx_map_put(graph->context, &sources->single, stage, stage);
}

// A copy is then made once for all runs, or for all rounds of a loop.
static bool is_steady(const tx_operand_sources *sources, const tx_stage *sum, const tx_stage *stage) {
  bool is_weights = tx_bits_at(&sources->needs, stage) == TX_NEEDS_WEIGHTS;
  return is_weights || (sum->runs_in && stage->runs_in != sum->runs_in);
}

// TMA's boxes are a swizzled row wide, which a tile of narrower elements would not fill.
static bool fills_rows(tx_dtype type, tx_operand_format format) {
  int bytes = tx_type_bytes(type);
  return bytes <= 4 && bytes >= (format.parts > 1 ? 4 : tx_type_bytes(format.type));
}

static double count_instructions(tx_graph *graph, tx_expr value) {
  tx_exprs nodes = tx_nodes(graph, &value, 1);
  double instructions = 0;
  TX_EACH (node, nodes)
    instructions += (*node)->contents & TX_HAS_DATA || tx_is_float((*node)->type) ? tx_node_cost(*node) : 0;
  return instructions;
}

// Work on what the run computes is better done by the kernel that computes it.
static bool is_light_work(tx_graph *graph, tx_expr value, tx_expr tile) {
  tx_exprs reads = tx_find_nodes(graph, value, TX_OP_READ);
  TX_EACH (read, reads)
    if ((*read)->stage->kind != TX_STAGE_PARAMETER ||
        (*read != tile && tx_stage_elements((*read)->stage) > tx_stage_elements(tile->stage) / SMALL_SHARE))
      return false;
  return !(value->contents & TX_HAS_CHECK) && count_instructions(graph, value) <= MOST_INSTRUCTIONS;
}

static tx_expr take_in_maps(tx_graph *graph, const tx_operand_sources *sources, tx_expr value) {
  for (int maps = 0; maps < MOST_MAPS; maps++) {
    tx_expr read = tx_find_tile_read(graph, value);
    if (!read || !tx_map_get(&sources->single, read->stage))
      break;
    value = tx_substitute(graph, value, &read, (tx_expr[]){tx_expand_read(graph, read)}, 1);
  }
  return value;
}

static bool can_convert(tx_graph *graph, tx_expr value, tx_operand_format format) {
  tx_expr tile = tx_find_tile_read(graph, value);
  return tile && fills_rows(tile->stage->type, format) &&
         (value == tile ? !tile->stage->unrounded || tile->stage->type == TX_F32
                        : is_light_work(graph, value, tile));
}

tx_expr tx_as_converted(tx_graph *graph, const tx_operand_sources *sources, tx_expr factor,
                        tx_operand_format format) {
  if (!tx_is_half(format.type) && format.type != TX_F32)
    return NULL;
  int recomputed = graph->recomputed.count;
  tx_expr value = take_in_maps(graph, sources, factor);
  if (!can_convert(graph, value, format)) {
    graph->recomputed.count = recomputed;
    value = factor;
    if (!can_convert(graph, value, format))
      return NULL;
  }
  tx_dtype type = format.parts > 1 ? TX_F32 : format.type;
  bool has_type = value->op == TX_OP_READ ? value->stage->type == type : value->type == type;
  return has_type ? value : tx_convert(graph, value, type);
}

double tx_converting_factor(tx_graph *graph, const tx_operand_sources *sources, const tx_stage *sum,
                            const tx_product_form *form) {
  if (!tx_converts(form) || tx_decodes(form))
    return 1;
  if (is_steady(sources, sum, form->a.parts[0]) ||
      (tx_converts_b(form) && is_steady(sources, sum, form->b.parts[0])))
    return INFINITY;
  double instructions = count_instructions(graph, form->a.conversion.value) +
                        count_instructions(graph, form->b.conversion.value);
  const slowdown *own = tx_precision_parts(form) > 1 ? &SPLIT : &WHOLE;
  double sharing = (double)TX_MIN(tx_divide_up(tx_axis_size(form, form->column), 64), own->most_columns / 64);
  return 1 + (tx_converts_b(form) ? own->of_both : own->of_a / sharing) +
         INSTRUCTION_SHARE * instructions / tx_count_partial_products(form);
}
