// From a tile's scores to its weights. The mask is judged for a whole tile first: one that it rules out is
// not visited, and one that it lets through whole is not tested.
#include "codegen/kernels/attention/attention.h"
#include "codegen/tensor_core/precompute.h"

static tx_verdict judge_tile(const tx_attention_writer *writer, const tx_work_tile *at_keys) {
  return writer->lowered->verdicts ? tx_look_up_verdict(&writer->qk, at_keys, writer->lowered->verdicts)
                                   : tx_judge_tile(&writer->qk, at_keys, writer->lowered->mask);
}

// What is one value for the whole work tile, such as a position or a head's slope, is loaded once.
static void fetch_uniform(const tx_attention_writer *writer, tx_expr root) {
  const tx_product_form *form = writer->qk.form;
  tx_expr point[TX_MAX_DOMAIN];
  if (!root)
    return;
  for (int axis = 0; axis < form->outputs; axis++)
    point[axis] = tx_is_tiled(form, axis) ? form->axes[axis] : writer->work.origin[axis];
  root = tx_substitute(writer->emitter->graph, root, form->axes, point, form->outputs);
  tx_fetch_loads(writer->emitter, &(tx_fragment){0}, (tx_exprs){&root, 1, 1});
}

static bool needs_every_tile(const tx_attention_writer *writer) {
  int column = writer->qk.form->column;
  tx_work_tile anywhere = writer->work;
  anywhere.origin[column] = writer->qk.form->axes[column];
  return !writer->lowered->is_irregular && tx_equals(judge_tile(writer, &anywhere).sometimes, 1);
}

void tx_return_key_tile_count(const tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_product_form *form = writer->qk.form;
  fetch_uniform(writer, writer->lowered->mask);
  TX_LINE(emitter, "int needed = 0;");
  tx_work_tile at_keys = writer->work;
  tx_expr tile = tx_open_count(emitter, "_Pragma(\"unroll 8\")", "tile",
                               (int)writer->qk.counts[form->column]->range.high);
  at_keys.origin[form->column] = tx_times(emitter->graph, tile, writer->params->tile.columns);
  tx_open_if(emitter, tx_below(emitter->graph, tile, writer->qk.counts[form->column]));
  TX_LINE(emitter, "needed += %s;", tx_text(emitter, judge_tile(writer, &at_keys).sometimes));
  tx_close(emitter);
  tx_close(emitter);
  TX_LINE(emitter, "return needed;");
}

void tx_declare_key_tiles(tx_attention_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  int splits = writer->params->tile.splits;
  const char *count = tx_text(emitter, writer->qk.counts[writer->qk.form->column]), *split = "";
  if (writer->params->is_dealt)
    split = ".stretch(announced.skipped, announced.count, announced.parts)";
  else if (splits > 1)
    split = tx_format(emitter->context, ".split<%d, %d>(%s)", splits, writer->params->fewest_key_tiles,
                      tx_text(emitter, writer->work.split));
  fetch_uniform(writer, writer->lowered->mask);
  fetch_uniform(writer, writer->lowered->value_mask);
  writer->key_tiles = "key_tiles";
  if (needs_every_tile(writer)) {
    TX_LINE(emitter, "const KeyTiles key_tiles = KeyTiles{0, %s}%s;", count, split);
    return;
  }
  tx_work_tile at_keys = tx_open_key_lambda(writer, "is_needed", "");
  TX_LINE(emitter, "return %s;", tx_text(emitter, judge_tile(writer, &at_keys).sometimes));
  tx_close_lambda(emitter);
  if (writer->lowered->is_irregular)
    TX_LINE(emitter, "const auto key_tiles = sparse_tiles(%s, is_needed)%s;", count, split);
  else
    TX_LINE(emitter, "const KeyTiles key_tiles = needed_tiles(%s, is_needed)%s;", count, split);
}

tx_expr tx_is_value_wanted(const tx_attention_writer *writer, tx_work_tile at, tx_expr key) {
  tx_graph *graph = writer->emitter->graph;
  const tx_product_form *form = writer->qk.form;
  tx_expr value_mask = writer->lowered->value_mask,
          exists = tx_has_paged_key(&writer->sources[TX_VALUES], &at, key);
  at.origin[form->column] = tx_min(graph, tx_add(graph, at.origin[form->column], key),
                                   tx_plus(graph, tx_extent(form->axes[form->column]), -1));
  return value_mask
             ? tx_and(graph, exists, tx_substitute(graph, value_mask, form->axes, at.origin, form->outputs))
             : exists;
}

// Sets each score to `value`, in which `old` stands for what it was.
static void update_scores(tx_emitter *emitter, const tx_fragment *fragment, tx_expr old, tx_expr value) {
  if (value != old)
    tx_update_accumulators(emitter, fragment, "rows.scores", tx_integer(emitter->graph, 0), old, value);
}

static tx_expr has_key(const tx_attention_writer *writer, const tx_work_tile *at_keys, tx_expr column) {
  tx_graph *graph = writer->emitter->graph;
  const tx_product_form *form = writer->qk.form;
  return tx_below(graph, tx_add(graph, at_keys->origin[form->column], column),
                  tx_extent(form->axes[form->column]));
}

// Keys beyond the last arrive as zeros, so they are masked too.
static tx_expr is_whole_tile(const tx_attention_writer *writer, const tx_work_tile *at_keys) {
  tx_graph *graph = writer->emitter->graph;
  tx_expr last = tx_integer(graph, writer->params->tile.columns - 1);
  return tx_and(graph, judge_tile(writer, at_keys).always, has_key(writer, at_keys, last));
}

void tx_define_is_whole(const tx_attention_writer *writer) {
  tx_work_tile at_keys = tx_open_key_lambda(writer, "is_whole", "");
  TX_LINE(writer->emitter, "return %s;", tx_text(writer->emitter, is_whole_tile(writer, &at_keys)));
  tx_close_lambda(writer->emitter);
}

static void apply_mask(const tx_attention_writer *writer, const tx_work_tile *at_keys,
                       const tx_fragment *fragment, tx_expr mask) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr is_whole = writer->lowered->is_irregular ? tx_named_value(emitter, TX_BOOL, "is_whole")
                                                   : is_whole_tile(writer, at_keys);
  if (tx_equals(is_whole, 1))
    return;
  tx_expr exists = has_key(writer, at_keys, fragment->column), old = tx_variable(graph, TX_F32),
          masked = tx_real(graph, TX_F32, emitter->kernel->composite->attention->row_max ? -INFINITY : 0);
  tx_open_if(emitter, tx_unary(graph, TX_OP_NOT, is_whole));
  if (writer->lowered->verdicts) // behind an `and`, each score would make its own loads
    tx_fetch_loads(emitter, fragment, (tx_exprs){&mask, 1, 1});
  update_scores(emitter, fragment, old,
                tx_select(graph, mask ? tx_and(graph, exists, mask) : exists, old, masked));
  tx_close(emitter);
}

static tx_subtile own_subtile(const tx_attention_writer *writer, const tx_work_tile *at_keys) {
  return (tx_subtile){&writer->qk, at_keys, tx_top_of_warp(writer), tx_integer(writer->emitter->graph, 0)};
}

static void define_precompute(const tx_attention_writer *writer) {
  tx_declare_condition_bits(writer->emitter, writer->lowered->condition);
  tx_work_tile at_keys = tx_open_key_lambda(writer, "precompute", "");
  tx_emit_condition_bits(own_subtile(writer, &at_keys), writer->params->tile.columns,
                         writer->lowered->condition);
  tx_close_lambda(writer->emitter);
}

static void define_softmax(const tx_attention_writer *writer) {
  enum { MASK, SCORE, GATE };
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  const tx_attention *attention = kernel->composite->attention;
  const tx_lowered_attention *lowered = writer->lowered;
  tx_work_tile at_keys =
      tx_open_key_lambda(writer, "softmax", lowered->is_irregular ? ", bool is_whole" : "");
  tx_subtile subtile = own_subtile(writer, &at_keys);
  tx_expr placed[] = {lowered->mask, lowered->score, lowered->gate},
          old = tx_result_of(kernel, attention->scores);
  tx_fragment fragment;
  tx_place_values(&subtile, placed, TX_COUNT(placed), writer->params->tile.columns, &fragment);
  placed[GATE] = tx_with_condition_bit(emitter, &fragment, lowered->condition, placed[GATE]);
  if (attention->has_byte_cache) // its scales
    tx_fetch_loads(emitter, &fragment, (tx_exprs){&placed[SCORE], placed[GATE] ? 2 : 1, 2});
  update_scores(emitter, &fragment, old, placed[SCORE]);
  apply_mask(writer, &at_keys, &fragment, placed[MASK]);
  if (attention->row_max)
    TX_LINE(emitter, "rows.exponentiate();");
  bool has_row_sum = tx_result_of(kernel, attention->row_sum);
  if (has_row_sum && !attention->row_sum_is_gated)
    TX_LINE(emitter, "rows.add_to_row_sum();");
  if (placed[GATE]) // keys beyond the last have its gate, which may be infinite
    update_scores(emitter, &fragment, old,
                  tx_select(graph, has_key(writer, &at_keys, fragment.column),
                            tx_multiply(graph, old, placed[GATE]), old));
  if (has_row_sum && attention->row_sum_is_gated)
    TX_LINE(emitter, "rows.add_to_row_sum();");
  if (attention->has_wide_weights)
    TX_LINE(emitter, "rows.fit_weights();");
  tx_close_lambda(emitter);
}

void tx_emit_attention_mainloop(tx_attention_writer *writer, const char *loaders) {
  tx_emitter *emitter = writer->emitter;
  fetch_uniform(writer, writer->lowered->mask);
  fetch_uniform(writer, writer->lowered->score);
  fetch_uniform(writer, writer->lowered->gate);
  TX_LINE(emitter, "QueryRows<%s, %s> rows(%s);", tx_type_name(tx_operand_type(writer->qk.form)),
          writer->config,
          tx_text(emitter,
                  tx_real(emitter->graph, TX_F32, emitter->kernel->composite->attention->scale * M_LOG2E)));
  define_precompute(writer);
  define_softmax(writer);
  TX_LINE(emitter, "%s.run(rows, %s, precompute, softmax%s);", writer->mainloop, writer->key_tiles, loaders);
  writer->rows = "rows";
}
