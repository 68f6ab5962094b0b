// row: a team of neighbouring threads takes a row, in aligned vectors. Where a row starts or ends within a
// vector, those few elements are a fragment of their own. If the team can take the row in one round, what it
// has loaded stays in its registers for all sweeps. Where columns are summed too, a block takes a whole band
// of rows.
#include "codegen/partial.h"
#include "codegen/templates.h"
#include "codegen/tensor_core/shared_tile.h"
#include "ir/affine.h"

typedef struct {
  tx_emitter *emitter;
  tx_expr row, row_valid;
  tx_expr member, part; // the thread within its team, and the block among those that split the row
  tx_expr head;         // the elements before the first whole vector
  tx_expr skip;         // the same, written to cancel in an offset, which then shows that it is aligned
  tx_expr vectors;      // how many are whole
  int most_loose;       // elements outside them
} layout;

static void find_vectors(layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  int width = emitter->schedule->vector;
  tx_expr start = tx_substitute(graph, kernel->row_start, &kernel->row, &layout->row, 1);
  tx_expr head = tx_remainder(graph, tx_times(graph, start, -1), width),
          rest = tx_subtract(graph, tx_extent(kernel->column), head);
  layout->head = layout->skip = tx_define_index(emitter, "head", head);
  int spare = emitter->schedule->spare;
  layout->vectors =
      tx_define_index(emitter, "vectors",
                      tx_binary(graph, TX_OP_MAX, tx_plus(graph, tx_quotient(graph, rest, width), -spare),
                                tx_integer(graph, 0)));
  layout->most_loose = (int)(head->range.high + tx_remainder(graph, rest, width)->range.high) + spare * width;
  if (tx_is_constant(head))
    return;
  tx_expr first = tx_quotient_up(graph, start, width);
  first = first->range.low < 0 ? first : tx_define_index(emitter, "first_vector", first);
  layout->skip = tx_subtract(graph, tx_times(graph, first, width), start);
}

static tx_fragment vector_fragment(const layout *layout, tx_expr first, int sweep) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  tx_fragment fragment = {.step = tx_loop_index(emitter, TX_LOOP_STEP, schedule->unroll),
                          .lane = tx_loop_index(emitter, TX_LOOP_LANE, schedule->vector),
                          .row = layout->row,
                          .row_valid = layout->row_valid};
  fragment.has_spare = schedule->spare;
  fragment.is_crowded = sweep > 0;
  tx_expr vector = tx_add(graph, first, tx_times(graph, fragment.step, schedule->threads_per_row));
  fragment.column =
      tx_add(graph, layout->skip, tx_add(graph, tx_times(graph, vector, schedule->vector), fragment.lane));
  fragment.valid = tx_and(graph, layout->row_valid, tx_below(graph, vector, layout->vectors));
  return fragment;
}

static tx_fragment loose_fragment(const layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  int team = emitter->schedule->threads_per_row;
  tx_fragment fragment = {.step =
                              tx_loop_index(emitter, TX_LOOP_STEP, (layout->most_loose + team - 1) / team),
                          .lane = tx_integer(graph, 0),
                          .row = layout->row,
                          .row_valid = layout->row_valid};
  tx_expr number = tx_add(graph, layout->member, tx_times(graph, fragment.step, team));
  fragment.column =
      tx_select(graph, tx_below(graph, number, layout->head), number,
                tx_add(graph, number, tx_times(graph, layout->vectors, emitter->schedule->vector)));
  fragment.valid =
      tx_and(graph, tx_and(graph, layout->row_valid, tx_below(graph, layout->part, tx_integer(graph, 1))),
             tx_below(graph, fragment.column, tx_extent(emitter->kernel->column)));
  return fragment;
}

static void sweep_row(const layout *layout, const tx_partial *partial) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  int64_t per_block = (int64_t)schedule->threads_per_row * schedule->unroll,
          per_round = per_block * schedule->split;
  tx_expr first = tx_add(graph, tx_times(graph, layout->part, per_block), layout->member);
  if (layout->vectors->range.high <= per_round) {
    tx_fragment fragments[2] = {vector_fragment(layout, first, partial->sweep)};
    if (layout->most_loose > 0)
      fragments[1] = loose_fragment(layout);
    tx_sweep_fragments(emitter, partial, fragments, layout->most_loose > 0 ? 2 : 1);
    return;
  }
  tx_fragment fragment = vector_fragment(
      layout, tx_open_range(emitter, "first", first, layout->vectors, per_round), partial->sweep);
  tx_sweep_fragments(emitter, partial, &fragment, 1);
  tx_close(emitter);
  if (layout->most_loose > 0) {
    fragment = loose_fragment(layout);
    tx_sweep_fragments(emitter, partial, &fragment, 1);
  }
}

static void merge_total(const layout *layout, const tx_partial *partial, const char *mailbox) {
  tx_emitter *emitter = layout->emitter;
  const tx_schedule *schedule = emitter->schedule;
  int warps = schedule->threads / 32;
  if (schedule->cluster) {
    if (partial->sweep == 0)
      TX_LINE(emitter, "cluster_wait(); // for all mailboxes to be open");
    TX_LINE(emitter, "merge_cluster<%d, %d>(%s, %s, %s);", warps, schedule->split, partial->total,
            tx_shared_array(emitter, partial->type, partial->size, (int64_t)warps * schedule->split),
            mailbox);
  } else if (schedule->threads_per_row > 32) {
    TX_LINE(emitter, "merge_warps<%d>(%s, %s);", schedule->threads_per_row / 32, partial->total,
            tx_shared_array(emitter, partial->type, partial->size, warps));
  } else if (schedule->threads_per_row > 1) {
    TX_LINE(emitter, "merge_lanes<%d>(%s);", schedule->threads_per_row, partial->total);
  }
  if (schedule->split > 1 && !schedule->cluster)
    tx_merge_split(emitter, partial, layout->row, layout->part, tx_extent(emitter->kernel->row)->range.high,
                   tx_shared_array(emitter, partial->type, partial->size, schedule->threads));
  tx_finish_total(emitter, partial);
}

static layout deal_rows(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  int teams = schedule->threads / schedule->threads_per_row;
  tx_expr rows = tx_extent(emitter->kernel->row);
  tx_set_blocks(emitter, tx_times(graph, tx_quotient_up(graph, rows, teams), schedule->split));
  tx_expr row = tx_add(graph, tx_times(graph, tx_quotient(graph, emitter->block, schedule->split), teams),
                       tx_quotient(graph, emitter->thread, schedule->threads_per_row));
  layout layout = {.emitter = emitter,
                   .row = schedule->staged ? row : tx_define_index(emitter, "row", row),
                   .member = tx_remainder(graph, emitter->thread, schedule->threads_per_row),
                   .part = tx_remainder(graph, emitter->block, schedule->split)};
  layout.row_valid = teams == 1 ? tx_boolean(graph, true) : tx_below(graph, layout.row, rows);
  find_vectors(&layout);
  return layout;
}

// Opens the loop in which a block's teams take the rows of its band by turns. All go round equally often,
// since they share barriers.
static layout open_band(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  const tx_kernel *kernel = emitter->kernel;
  tx_expr rows = tx_extent(kernel->row), height = tx_integer(graph, kernel->split_rows);
  tx_set_blocks(emitter, tx_quotient_up(graph, rows, kernel->split_rows));
  TX_EACH (store, kernel->stores) {
    if (!store->is_summed)
      continue;
    const char *name = tx_unique_name(emitter, "band_sums");
    tx_map_put(emitter->context, &emitter->band_sums, store->stage, name);
    TX_LINE(emitter, "%s %s[%d][%d] = {};", tx_cuda_type(store->value->type), name, schedule->unroll,
            schedule->vector);
  }
  int teams = schedule->threads / schedule->threads_per_row;
  tx_expr turn =
              tx_open_range(emitter, "turn", tx_integer(graph, 0), tx_quotient_up(graph, height, teams), 1),
          within = tx_add(graph, tx_times(graph, turn, teams),
                          tx_quotient(graph, emitter->thread, schedule->threads_per_row));
  layout layout = {.emitter = emitter,
                   .row = tx_define_index(emitter, "row",
                                          tx_add(graph, tx_multiply(graph, emitter->block, height), within)),
                   .member = tx_remainder(graph, emitter->thread, schedule->threads_per_row),
                   .part = tx_integer(graph, 0)};
  layout.row_valid = tx_and(graph, tx_below(graph, within, height), tx_below(graph, layout.row, rows));
  find_vectors(&layout);
  return layout;
}

static void close_band(tx_emitter *emitter, int merges) {
  const tx_schedule *schedule = emitter->schedule;
  if (merges == 1 && schedule->threads_per_row > 32)
    TX_LINE(emitter, "__syncthreads(); // the next row's merge uses the same slots");
  tx_close(emitter);
  int teams = schedule->threads / schedule->threads_per_row;
  int64_t columns = tx_extent(emitter->kernel->column)->value.integer;
  size_t widest = 0;
  TX_EACH (store, emitter->kernel->stores)
    widest = TX_MAX(widest, store->is_summed ? (size_t)tx_type_bytes(store->value->type) : 0);
  const char *slots = tx_shared_array(emitter, "char", widest, teams > 1 ? teams * columns : 0);
  TX_EACH (store, emitter->kernel->stores)
    if (store->is_summed)
      TX_LINE(emitter, "store_band<%d, %d, %d>(%s, %s, %s);", schedule->threads_per_row, teams, (int)columns,
              tx_pointer_to(emitter, store->stage, true),
              (const char *)tx_map_get(&emitter->band_sums, store->stage), slots);
}

static const char **open_mailboxes(tx_emitter *emitter, const tx_partial *partials, int sweeps) {
  const tx_schedule *schedule = emitter->schedule;
  const char **mailboxes = TX_NEW_ARRAY(emitter->context, const char *, sweeps);
  if (!schedule->cluster)
    return mailboxes;
  tx_open(emitter, "if (thread == 0)");
  for (int sweep = 0; sweep < sweeps && partials[sweep].type; sweep++) {
    mailboxes[sweep] = tx_shared_array(emitter, "Mailbox", sizeof(uint64_t), 1);
    TX_LINE(emitter, "open_mailbox(%s);", mailboxes[sweep]);
  }
  tx_close(emitter);
  TX_LINE(emitter, "cluster_arrive();");
  return mailboxes;
}

void tx_emit_row(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_schedule *schedule = emitter->schedule;
  layout layout = emitter->kernel->split_rows ? open_band(emitter) : deal_rows(emitter);
  int sweeps = tx_sweep_under(emitter->kernel->sweeps, schedule), merges = 0;
  tx_partial *partials = TX_NEW_ARRAY(emitter->context, tx_partial, sweeps);
  for (int sweep = 0; sweep < sweeps; sweep++)
    partials[sweep] = tx_declare_partial(emitter, sweep);
  const char **mailboxes = open_mailboxes(emitter, partials, sweeps);
  tx_slabs slabs = schedule->staged ? tx_load_slabs(emitter) : (tx_slabs){0};
  for (int sweep = 0; sweep < sweeps; sweep++) {
    TX_LINE(emitter, "%s", "");
    tx_declare_total(emitter, &partials[sweep], 1);
    sweep_row(&layout, &partials[sweep]);
    if (partials[sweep].type)
      merge_total(&layout, &partials[sweep], mailboxes[sweep]);
    merges += partials[sweep].type != NULL;
  }
  tx_expr one = tx_integer(graph, 1), leads = tx_below(graph, layout.member, one);
  tx_fragment row = {.lane = tx_integer(graph, 0), .row = layout.row, .row_valid = layout.row_valid};
  tx_emit_row_stores(emitter, &row,
                     schedule->cluster ? tx_and(graph, leads, tx_below(graph, layout.part, one)) : leads);
  if (schedule->staged)
    tx_store_slabs(emitter, &slabs);
  if (emitter->kernel->split_rows)
    close_band(emitter, merges);
}
