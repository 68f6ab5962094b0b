// From a tile's dots to its weights. The mask is judged for a whole tile first: one that it rules out is not
// visited, and one that it lets through whole is not tested.
#include "codegen/kernels/attention/work_tile.h"
#include "ir/analysis/box.h"

enum { WARP_ROWS = 16 };

static tx_verdict judge_tile(const tx_attending *attending, const tx_job *at_tile) {
  tx_graph *graph = attending->emitter->graph;
  const tx_tiling *tiling = &attending->tilings[TX_SCORING];
  const tx_product_form *form = tiling->form;
  tx_expr mask = attending->emitter->kernel->mask;
  tx_ends box[TX_MAX_DOMAIN];
  for (int axis = 0; axis < form->outputs; axis++) {
    int width = tx_tile_size(tiling, axis) - 1;
    tx_expr low = at_tile->origin[axis], last = tx_plus(graph, tx_extent(form->axes[axis]), -1);
    box[axis] =
        (tx_ends){low, width ? tx_binary(graph, TX_OP_MIN, tx_plus(graph, low, width), last) : low, width};
  }
  return tx_judge_box(graph, mask ? mask : tx_boolean(graph, true), form->axes, box, form->outputs);
}

// What is one value for the whole job, such as a position or a head's slope, is loaded once.
static void fetch_for_job(const tx_attending *attending, const tx_job *job, tx_expr root) {
  tx_emitter *emitter = attending->emitter;
  const tx_product_form *form = attending->tilings[TX_SCORING].form;
  tx_expr point[TX_MAX_DOMAIN];
  if (!root)
    return;
  for (int axis = 0; axis < form->outputs; axis++)
    point[axis] = tx_is_tiled(form, axis) ? form->axes[axis] : job->origin[axis];
  root = tx_substitute(emitter->graph, root, form->axes, point, form->outputs);
  tx_fetch_loads(emitter, &(tx_fragment){0}, (tx_exprs){&root, 1, 1});
}

void tx_find_key_tiles(const tx_attending *attending, const tx_job *job) {
  tx_emitter *emitter = attending->emitter;
  const tx_tiling *tiling = &attending->tilings[TX_SCORING];
  const char *count = tx_text(emitter, tiling->counts[tiling->form->column]), *share = "";
  if (emitter->schedule->split > 1)
    share = tx_format(emitter->context, ".share<%d, %d>(%s)", emitter->schedule->split, TX_FEWEST_KEY_TILES,
                      tx_text(emitter, job->part));
  fetch_for_job(attending, job, emitter->kernel->mask);
  fetch_for_job(attending, job, emitter->kernel->counted);
  tx_job anywhere = *job;
  anywhere.origin[tiling->form->column] = tiling->form->axes[tiling->form->column];
  if (tx_equals(judge_tile(attending, &anywhere).sometimes, 1)) {
    TX_LINE(emitter, "const KeyTiles tiles = KeyTiles{0, %s}%s;", count, share);
    return;
  }
  tx_job at_tile = tx_open_tile_lambda(attending, job, "is_needed", "");
  TX_LINE(emitter, "return %s;", tx_text(emitter, judge_tile(attending, &at_tile).sometimes));
  tx_close_lambda(emitter);
  TX_LINE(emitter, "const KeyTiles tiles = needed_tiles(%s, is_needed)%s;", count, share);
}

tx_expr tx_is_counted(const tx_attending *attending, const tx_job *at_tile, tx_expr key) {
  tx_graph *graph = attending->emitter->graph;
  const tx_product_form *form = attending->tilings[TX_SCORING].form;
  tx_expr counted = attending->emitter->kernel->counted;
  tx_job at_key = *at_tile;
  at_key.origin[form->column] = tx_binary(graph, TX_OP_MIN, tx_add(graph, at_tile->origin[form->column], key),
                                          tx_plus(graph, tx_extent(form->axes[form->column]), -1));
  return counted ? tx_substitute(graph, counted, form->axes, at_key.origin, form->outputs)
                 : tx_boolean(graph, true);
}

// Sets each score to `value`, in which `old` stands for what it was.
static void rewrite_scores(tx_emitter *emitter, const tx_fragment *fragment, tx_expr old, tx_expr value) {
  tx_graph *graph = emitter->graph;
  if (value == old)
    return;
  tx_elements elements = {.fragment = fragment, .values = {&value, 1, 1}};
  tx_begin_elements(emitter, &elements);
  const char *score =
      tx_format(emitter->context, "rows.scores[%s]", tx_text(emitter, tx_sum_number(graph, fragment)));
  tx_name_as(emitter, old, score, tx_open_loops(emitter));
  TX_LINE(emitter, "%s = %s;", score, tx_text(emitter, value));
  tx_end_elements(emitter, &elements);
}

static tx_expr has_key(const tx_attending *attending, const tx_job *at_tile, tx_expr column) {
  tx_graph *graph = attending->emitter->graph;
  const tx_product_form *form = attending->tilings[TX_SCORING].form;
  return tx_below(graph, tx_add(graph, at_tile->origin[form->column], column),
                  tx_extent(form->axes[form->column]));
}

// Keys beyond the last arrive as zeros, so they are masked too.
static void apply_mask(const tx_attending *attending, const tx_job *at_tile, const tx_fragment *fragment,
                       tx_expr mask) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr is_whole =
      tx_and(graph, judge_tile(attending, at_tile).always,
             has_key(attending, at_tile, tx_integer(graph, emitter->schedule->tile_columns - 1)));
  if (tx_equals(is_whole, 1))
    return;
  tx_expr exists = has_key(attending, at_tile, fragment->column), old = tx_variable(graph, TX_F32);
  tx_open_if(emitter, tx_unary(graph, TX_OP_NOT, is_whole));
  rewrite_scores(emitter, fragment, old,
                 tx_select(graph, mask ? tx_and(graph, exists, mask) : exists, old,
                           tx_real(graph, TX_F32, emitter->kernel->attention->row_max ? -INFINITY : 0)));
  tx_close(emitter);
}

void tx_define_weighing(const tx_attending *attending, const tx_job *job, tx_expr warp) {
  tx_emitter *emitter = attending->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  const tx_attention *attention = kernel->attention;
  fetch_for_job(attending, job, kernel->score);
  fetch_for_job(attending, job, kernel->gate);
  TX_LINE(emitter, "QueryRows<Shape, /* softmax */ %s%s> rows(%s);", tx_truth(attention->row_max),
          attention->has_wide_weights ? ", /* wide */ true" : "",
          tx_text(emitter, tx_real(graph, TX_F32, attention->scale * M_LOG2E)));
  tx_job at_tile = tx_open_tile_lambda(attending, job, "weigh", "");
  tx_chunk chunk = {&attending->tilings[TX_SCORING], &at_tile, tx_remainder(graph, emitter->thread, 32),
                    tx_times(graph, warp, WARP_ROWS), tx_integer(graph, 0)};
  tx_kernel pairwise = *kernel;
  pairwise.stores.count = 0;
  tx_fragment fragment;
  tx_kernel placed = tx_place_on_sums(&chunk, pairwise, emitter->schedule->tile_columns, &fragment);
  tx_expr old = tx_result_of(kernel, attention->scores);
  rewrite_scores(emitter, &fragment, old, placed.score);
  apply_mask(attending, &at_tile, &fragment, placed.mask);
  if (attention->row_max)
    TX_LINE(emitter, "rows.exponentiate();");
  bool has_total = tx_result_of(kernel, attention->row_sum);
  if (has_total && !attention->row_sum_is_gated)
    TX_LINE(emitter, "rows.add_to_total();");
  if (placed.gate) // keys beyond the last have its gate, which may be infinite
    rewrite_scores(emitter, &fragment, old,
                   tx_select(graph, has_key(attending, &at_tile, fragment.column),
                             tx_multiply(graph, old, placed.gate), old));
  if (has_total && attention->row_sum_is_gated)
    TX_LINE(emitter, "rows.add_to_total();");
  if (attention->has_wide_weights)
    TX_LINE(emitter, "rows.fit_weights();");
  tx_close_lambda(emitter);
}
