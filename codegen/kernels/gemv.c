// gemv: a thread takes tiles of a few rows by a run of columns, and keeps the sums of each row. Its lanes lie
// in the matrix's contiguous direction and its steps in the other. A team shares the rows. No load needs a
// condition: a tile that would reach past the last row is moved back, and its repeated rows are not stored.
#include "passes/schedule/gemv.h"
#include "codegen/partial.h"
#include "codegen/small_integer.h"
#include "ir/affine.h"
#include "ir/analysis/exponential.h"

enum { DEEPEST_FACTOR = 4 };

typedef struct {
  tx_emitter *emitter;
  tx_partial partial;
  const char *sums;   // a partial result for each of the thread's rows
  int rows, columns;  // of a tile
  int teams;          // in a block
  tx_expr tile, part; // which rows the block has, and which it is among those that split them
  tx_expr group;      // which rows the thread has
  tx_expr first_row, member;
} layout;

static tx_expr first_row_of(const layout *layout, tx_expr group) {
  tx_graph *graph = layout->emitter->graph;
  tx_expr rows = tx_extent(layout->emitter->kernel->row);
  if (tx_known_divisor(rows) % layout->rows != 0)
    return tx_define_index(layout->emitter, "first_row",
                           tx_binary(graph, TX_OP_MIN, tx_times(graph, group, layout->rows),
                                     tx_plus(graph, rows, -layout->rows)));
  tx_expr last = tx_plus(graph, tx_quotient(graph, rows, layout->rows), -1);
  return tx_times(graph, tx_define_index(layout->emitter, "group", tx_binary(graph, TX_OP_MIN, group, last)),
                  layout->rows);
}

static layout deal_rows(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_gemv_params *params = emitter->params;
  bool across = ((const tx_lowered_gemv *)emitter->kernel->lowered)->product.across;
  layout layout = {.emitter = emitter,
                   .rows = across ? params->vector : params->unroll,
                   .columns = across ? params->unroll : params->vector,
                   .teams = params->threads / params->threads_per_row};
  tx_expr tiles = tx_quotient_up(graph, tx_extent(emitter->kernel->row), (int64_t)layout.teams * layout.rows);
  tx_expr grid[] = {tx_integer(graph, params->split), tiles}, place[2];
  tx_set_blocks(emitter, tx_product(graph, grid, 2));
  tx_unflatten(graph, emitter->block, grid, 2, place);
  layout.part = tx_define_index(emitter, "part", place[0]);
  layout.tile = tx_define_index(emitter, "tile", place[1]);
  int neighbours = across ? layout.teams : params->threads_per_row;
  tx_expr near = tx_remainder(graph, emitter->thread, neighbours),
          far = tx_quotient(graph, emitter->thread, neighbours);
  layout.member = across ? far : near;
  layout.group = tx_add(graph, tx_times(graph, layout.tile, layout.teams), across ? near : far);
  layout.first_row = first_row_of(&layout, layout.group);
  return layout;
}

// Returns the product of the factors that change with `index`, and multiplies `steady` by the others.
static tx_expr changing_factors(tx_graph *graph, tx_expr term, tx_expr index, tx_expr *steady, int depth) {
  if (!tx_mentions(graph, term, index)) {
    *steady = *steady ? tx_multiply(graph, *steady, term) : term;
    return NULL;
  }
  if (term->op != TX_OP_MULTIPLY || depth == DEEPEST_FACTOR)
    return term;
  tx_expr a = changing_factors(graph, term->operands[0], index, steady, depth + 1),
          b = changing_factors(graph, term->operands[1], index, steady, depth + 1);
  return a && b ? tx_multiply(graph, a, b) : a ? a : b;
}

// Takes out of each term what stays the same along a run, such as a group's scale. Returns those factors, or
// NULL if runs need no sums of their own. They do where a term is the same for all of a tile's rows, as a
// norm's is, since then the CUDA compiler sums it once.
static tx_expr *take_scales(tx_emitter *emitter, tx_kernel *placed, tx_expr down, tx_expr along) {
  tx_expr *scales = TX_NEW_ARRAY(emitter->context, tx_expr, placed->reductions.count);
  bool any = false;
  for (int k = 0; k < placed->reductions.count && !tx_is_constant(along); k++) {
    tx_expr *term = &placed->reductions.items[k].term;
    tx_expr steady = NULL, changing = changing_factors(emitter->graph, *term, along, &steady, 0);
    if (changing && !tx_has_raw_exponential(emitter->graph, changing)) {
      *term = changing;
      scales[k] = steady;
    }
    any |= scales[k] || (!tx_is_constant(down) && !tx_mentions(emitter->graph, *term, down));
  }
  return any ? scales : NULL;
}

static void add_run(const layout *layout, const tx_fragment *fragment, const tx_kernel *placed, tx_expr along,
                    const char *into) {
  tx_emitter *emitter = layout->emitter;
  tx_exprs terms = tx_terms_of(emitter, &layout->partial, placed);
  if (!tx_is_constant(along))
    tx_declare_invariant(emitter, terms);
  tx_open_loop(emitter, along);
  tx_declare_small_integers(emitter, terms);
  tx_declare_shared(emitter, terms);
  tx_accumulate(emitter, &layout->partial, placed, fragment, into);
  tx_close(emitter);
}

static void add_scaled_run(const layout *layout, const tx_fragment *fragment, tx_kernel *placed,
                           tx_expr along, const tx_expr *scales, const char *into) {
  tx_emitter *emitter = layout->emitter;
  const char *run = tx_unique_name(emitter, "run");
  TX_LINE(emitter, "%s %s;", layout->partial.type, run);
  add_run(layout, fragment, placed, along, run);
  tx_bind_results(emitter, &layout->partial, run, tx_open_loops(emitter));
  for (int k = 0; k < placed->reductions.count; k++) {
    tx_reduction *sum = &placed->reductions.items[k];
    sum->term = scales[k] ? tx_multiply(emitter->graph, sum->result, scales[k]) : sum->result;
  }
  tx_accumulate(emitter, &layout->partial, placed, fragment, into);
}

static void add_tile(const layout *layout, tx_expr first_column, int columns) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  bool across = ((const tx_lowered_gemv *)emitter->kernel->lowered)->product.across;
  tx_expr down = tx_loop_index(emitter, across ? TX_LOOP_LANE : TX_LOOP_STEP, layout->rows),
          along = tx_loop_index(emitter, across ? TX_LOOP_STEP : TX_LOOP_LANE, columns);
  tx_fragment fragment = {.step = across ? along : down,
                          .lane = across ? down : along,
                          .row = tx_add(graph, layout->first_row, down),
                          .column = tx_add(graph, first_column, along),
                          .row_valid = tx_boolean(graph, true),
                          .valid = tx_boolean(graph, true),
                          .interleaves = true};
  tx_kernel placed = tx_kernel_on(emitter, &fragment);
  tx_fetch_loads(emitter, &fragment, tx_terms_of(emitter, &layout->partial, &placed));
  if (((const tx_gemv_params *)emitter->params)->fenced)
    TX_LINE(emitter, "keep_order();");
  const tx_expr *scales = take_scales(emitter, &placed, down, along);
  tx_open_loop(emitter, down);
  const char *into = tx_format(emitter->context, "%s[%s]", layout->sums, tx_text(emitter, down));
  if (scales)
    add_scaled_run(layout, &fragment, &placed, along, scales, into);
  else
    add_run(layout, &fragment, &placed, along, into);
  tx_close(emitter);
}

// Whole runs first, and then what columns are left, one by one.
static void reduce_columns(const layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_gemv_params *params = emitter->params;
  tx_expr columns = tx_extent(emitter->kernel->column), runs = tx_quotient(graph, columns, layout->columns);
  tx_expr first = tx_add(graph, tx_times(graph, layout->part, params->threads_per_row), layout->member);
  int64_t members = (int64_t)params->threads_per_row * params->split;
  add_tile(layout, tx_times(graph, tx_open_range(emitter, "at", first, runs, members), layout->columns),
           layout->columns);
  tx_close(emitter);
  if (tx_known_divisor(columns) % layout->columns == 0)
    return;
  first = tx_add(graph, first, tx_times(graph, runs, layout->columns));
  add_tile(layout, tx_open_range(emitter, "column", first, columns, members), 1);
  tx_close(emitter);
}

static void declare_total(layout *layout, const char *value) {
  tx_partial *partial = &layout->partial;
  partial->total = tx_unique_name(layout->emitter, "total");
  partial->total_size = partial->size;
  TX_LINE(layout->emitter, "%s %s = %s;", partial->type, partial->total, value);
}

// Stores row `at` of a group's, from the total.
static void store_row(const layout *layout, tx_expr group, tx_expr first_row, tx_expr at, tx_expr leads) {
  tx_graph *graph = layout->emitter->graph;
  tx_fragment fragment = {.lane = tx_integer(graph, 0),
                          .row = tx_define_index(layout->emitter, "row", tx_add(graph, first_row, at))};
  fragment.row_valid = tx_binary(graph, TX_OP_LESS_EQUAL, tx_times(graph, group, layout->rows), fragment.row);
  tx_finish_total(layout->emitter, &layout->partial);
  tx_emit_row_stores(layout->emitter, &fragment, leads);
}

// All of a team get all its sums, and then each finishes a row.
static void finish_along(layout *layout) {
  tx_emitter *emitter = layout->emitter;
  const tx_gemv_params *params = emitter->params;
  const char *type = tx_format(emitter->context, "Lanes<%s, %d>", layout->partial.type, layout->rows);
  if (params->threads_per_row > 32)
    TX_LINE(
        emitter, "merge_warps<%d>(%s, %s);", params->threads_per_row / 32, layout->sums,
        tx_shared_array(emitter, type, layout->partial.size * (size_t)layout->rows, params->threads / 32));
  else
    TX_LINE(emitter, "merge_lanes<%d>(%s);", params->threads_per_row, layout->sums);
  tx_expr at = tx_open_range(emitter, "at", layout->member, tx_integer(emitter->graph, layout->rows),
                             params->threads_per_row);
  declare_total(layout, tx_format(emitter->context, "pick_lane(%s, %s)", layout->sums, tx_text(emitter, at)));
  store_row(layout, layout->group, layout->first_row, at, tx_boolean(emitter->graph, true));
  tx_close(emitter);
}

// Once each thread has one row, the block is that of a column kernel with a smaller team.
static void finish_across(layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  tx_partial *partial = &layout->partial;
  const tx_gemv_params *params = emitter->params;
  int sharing = params->threads_per_row / layout->rows;
  int width = layout->teams * layout->rows;
  // The words are no longer needed when the slots are, so they share their place.
  const char *words = tx_shared_array(
      emitter, "u32", TX_MAX(partial->size, sizeof(uint32_t) * (size_t)layout->rows), params->threads);
  const char *slots = tx_format(emitter->context, "reinterpret_cast<%s *>(%s)", partial->type, words);
  declare_total(layout, tx_format(emitter->context, "merge_exchanged<%d>(%s, %s)", params->threads,
                                  layout->sums, words));
  TX_LINE(emitter, "merge_down<%d, %d>(%s, %s);", sharing, width, partial->total, slots);
  if (params->split > 1)
    tx_merge_split(emitter, partial, sharing, layout->tile, layout->part,
                   emitter->code->blocks->range.high / params->split, slots);
  tx_expr group = tx_add(graph, tx_times(graph, layout->tile, layout->teams),
                         tx_quotient(graph, emitter->thread, layout->rows));
  store_row(layout, group, first_row_of(layout, group), tx_remainder(graph, emitter->thread, layout->rows),
            tx_below(graph, emitter->thread, tx_integer(graph, width)));
}

static void emit(tx_emitter *emitter) {
  layout layout = deal_rows(emitter);
  layout.partial = tx_declare_partial(emitter, 0);
  layout.sums = tx_unique_name(emitter, "sums");
  TX_LINE(emitter, "%s", "");
  TX_LINE(emitter, "Lanes<%s, %d> %s;", layout.partial.type, layout.rows, layout.sums);
  reduce_columns(&layout);
  (((const tx_lowered_gemv *)emitter->kernel->lowered)->product.across ? finish_across
                                                                       : finish_along)(&layout);
}

const tx_template tx_gemv_template = {
    .name = "gemv",
    .reason = "it is a product with few rows",
    .takes_multi_output = true,
    .estimate = tx_estimate_gemv,
    .lower = tx_lower_gemv,
    .list_schedules = tx_list_gemv,
    .describe = tx_describe_gemv,
    .emit = emit,
};
