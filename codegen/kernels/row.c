// row: a team of neighbouring threads takes a row, in aligned vectors. Where a row starts or ends within a
// vector, those few elements are a fragment of their own. If the team can take the row in one round, what it
// has loaded stays in its registers for all passes. Where columns are summed too, a block takes a whole band
// of rows.
#include "passes/schedule/row.h"
#include "codegen/partial.h"
#include "ir/affine.h"
#include <inttypes.h>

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
  int width = ((const tx_row_params *)emitter->params)->vector;
  tx_expr start =
      tx_substitute(graph, ((const tx_lowered_row *)kernel->lowered)->start, &kernel->row, &layout->row, 1);
  tx_expr head = tx_remainder(graph, tx_times(graph, start, -1), width),
          rest = tx_subtract(graph, tx_extent(kernel->column), head);
  layout->head = layout->skip = tx_define_index(emitter, "head", head);
  int spare = ((const tx_row_params *)emitter->params)->spare;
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

static tx_fragment vector_fragment(const layout *layout, tx_expr first, int pass) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = emitter->params;
  tx_fragment fragment = {.step = tx_loop_index(emitter, TX_LOOP_STEP, params->unroll),
                          .lane = tx_loop_index(emitter, TX_LOOP_LANE, params->vector),
                          .row = layout->row,
                          .row_valid = layout->row_valid};
  fragment.has_spare = params->spare;
  fragment.is_crowded = pass > 0;
  tx_expr vector = tx_add(graph, first, tx_times(graph, fragment.step, params->threads_per_row));
  fragment.column =
      tx_add(graph, layout->skip, tx_add(graph, tx_times(graph, vector, params->vector), fragment.lane));
  fragment.valid = tx_and(graph, layout->row_valid, tx_below(graph, vector, layout->vectors));
  return fragment;
}

static tx_fragment loose_fragment(const layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  int team = ((const tx_row_params *)emitter->params)->threads_per_row;
  tx_fragment fragment = {.step =
                              tx_loop_index(emitter, TX_LOOP_STEP, (layout->most_loose + team - 1) / team),
                          .lane = tx_integer(graph, 0),
                          .row = layout->row,
                          .row_valid = layout->row_valid};
  tx_expr number = tx_add(graph, layout->member, tx_times(graph, fragment.step, team));
  fragment.column =
      tx_select(graph, tx_below(graph, number, layout->head), number,
                tx_add(graph, number,
                       tx_times(graph, layout->vectors, ((const tx_row_params *)emitter->params)->vector)));
  fragment.valid =
      tx_and(graph, tx_and(graph, layout->row_valid, tx_below(graph, layout->part, tx_integer(graph, 1))),
             tx_below(graph, fragment.column, tx_extent(emitter->kernel->column)));
  return fragment;
}

static void reduce_row(const layout *layout, const tx_partial *partial) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = emitter->params;
  int64_t per_block = (int64_t)params->threads_per_row * params->unroll,
          per_round = per_block * params->split;
  tx_expr first = tx_add(graph, tx_times(graph, layout->part, per_block), layout->member);
  if (layout->vectors->range.high <= per_round) {
    tx_fragment fragments[2] = {vector_fragment(layout, first, partial->pass)};
    if (layout->most_loose > 0)
      fragments[1] = loose_fragment(layout);
    tx_reduce_fragments(emitter, partial, fragments, layout->most_loose > 0 ? 2 : 1);
    return;
  }
  tx_fragment fragment = vector_fragment(
      layout, tx_open_range(emitter, "first", first, layout->vectors, per_round), partial->pass);
  tx_reduce_fragments(emitter, partial, &fragment, 1);
  tx_close(emitter);
  if (layout->most_loose > 0) {
    fragment = loose_fragment(layout);
    tx_reduce_fragments(emitter, partial, &fragment, 1);
  }
}

static void merge_total(const layout *layout, const tx_partial *partial, const char *mailbox) {
  tx_emitter *emitter = layout->emitter;
  const tx_row_params *params = emitter->params;
  int warps = params->threads / 32;
  if (params->cluster) {
    if (partial->pass == 0)
      TX_LINE(emitter, "cluster_wait(); // for all mailboxes to be open");
    TX_LINE(emitter, "merge_cluster<%d, %d>(%s, %s, %s);", warps, params->split, partial->total,
            tx_shared_array(emitter, partial->type, partial->size, (int64_t)warps * params->split), mailbox);
  } else if (params->threads_per_row > 32) {
    TX_LINE(emitter, "merge_warps<%d>(%s, %s);", params->threads_per_row / 32, partial->total,
            tx_shared_array(emitter, partial->type, partial->size, warps));
  } else if (params->threads_per_row > 1) {
    TX_LINE(emitter, "merge_lanes<%d>(%s);", params->threads_per_row, partial->total);
  }
  if (params->split > 1 && !params->cluster)
    tx_merge_split(emitter, partial, params->threads_per_row, layout->row, layout->part,
                   tx_extent(emitter->kernel->row)->range.high,
                   tx_shared_array(emitter, partial->type, partial->size, params->threads));
  tx_finish_total(emitter, partial);
}

static layout deal_rows(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = emitter->params;
  int teams = params->threads / params->threads_per_row;
  tx_expr rows = tx_extent(emitter->kernel->row);
  tx_set_blocks(emitter, tx_times(graph, tx_quotient_up(graph, rows, teams), params->split));
  tx_expr row = tx_add(graph, tx_times(graph, tx_quotient(graph, emitter->block, params->split), teams),
                       tx_quotient(graph, emitter->thread, params->threads_per_row));
  layout layout = {.emitter = emitter,
                   .row = params->staged ? row : tx_define_index(emitter, "row", row),
                   .member = tx_remainder(graph, emitter->thread, params->threads_per_row),
                   .part = tx_remainder(graph, emitter->block, params->split)};
  layout.row_valid = teams == 1 ? tx_boolean(graph, true) : tx_below(graph, layout.row, rows);
  find_vectors(&layout);
  return layout;
}

// Opens the loop in which a block's teams take the rows of its band by turns. All go round equally often,
// since they share barriers.
static layout open_band(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = emitter->params;
  const tx_kernel *kernel = emitter->kernel;
  tx_expr rows = tx_extent(kernel->row), height = tx_integer(graph, kernel->split_rows);
  tx_set_blocks(emitter, tx_quotient_up(graph, rows, kernel->split_rows));
  TX_EACH (store, kernel->stores) {
    if (!store->is_summed)
      continue;
    const char *name = tx_unique_name(emitter, "band_sums");
    tx_map_put(emitter->context, &emitter->column_sums, store->stage, name);
    TX_LINE(emitter, "%s %s[%d][%d] = {};", tx_cuda_type(store->value->type), name, params->unroll,
            params->vector);
  }
  int teams = params->threads / params->threads_per_row;
  tx_expr turn =
              tx_open_range(emitter, "turn", tx_integer(graph, 0), tx_quotient_up(graph, height, teams), 1),
          within = tx_add(graph, tx_times(graph, turn, teams),
                          tx_quotient(graph, emitter->thread, params->threads_per_row));
  layout layout = {.emitter = emitter,
                   .row = tx_define_index(emitter, "row",
                                          tx_add(graph, tx_multiply(graph, emitter->block, height), within)),
                   .member = tx_remainder(graph, emitter->thread, params->threads_per_row),
                   .part = tx_integer(graph, 0)};
  layout.row_valid = tx_and(graph, tx_below(graph, within, height), tx_below(graph, layout.row, rows));
  find_vectors(&layout);
  return layout;
}

static void close_band(tx_emitter *emitter, int merges) {
  const tx_row_params *params = emitter->params;
  if (merges == 1 && params->threads_per_row > 32)
    TX_LINE(emitter, "__syncthreads(); // the next row's merge uses the same slots");
  tx_close(emitter);
  int teams = params->threads / params->threads_per_row;
  int64_t columns = tx_extent(emitter->kernel->column)->value.integer;
  size_t widest = 0;
  TX_EACH (store, emitter->kernel->stores)
    widest = TX_MAX(widest, store->is_summed ? (size_t)tx_type_bytes(store->value->type) : 0);
  const char *slots = tx_shared_array(emitter, "char", widest, teams > 1 ? teams * columns : 0);
  TX_EACH (store, emitter->kernel->stores)
    if (store->is_summed)
      TX_LINE(emitter, "store_band<%d, %d, %d>(%s, %s, %s);", params->threads_per_row, teams, (int)columns,
              tx_pointer_to(emitter, store->stage, true),
              (const char *)tx_map_get(&emitter->column_sums, store->stage), slots);
}

static const char **open_mailboxes(tx_emitter *emitter, const tx_partial *partials, int passes) {
  const tx_row_params *params = emitter->params;
  const char **mailboxes = TX_NEW_ARRAY(emitter->context, const char *, passes);
  if (!params->cluster)
    return mailboxes;
  tx_open(emitter, "if (thread == 0)");
  for (int pass = 0; pass < passes && partials[pass].type; pass++) {
    mailboxes[pass] = tx_shared_array(emitter, "Mailbox", sizeof(uint64_t), 1);
    TX_LINE(emitter, "open_mailbox(%s);", mailboxes[pass]);
  }
  tx_close(emitter);
  TX_LINE(emitter, "cluster_arrive();");
  return mailboxes;
}

typedef struct {
  tx_stage *tensor, *stand_in;
  bool is_output;
} tx_slab;

typedef struct {
  TX_VECTOR(tx_slab) list;
  tx_expr first, available; // the offset of the block's first element, and how many there are from there on
  int64_t count;
} tx_slabs;

typedef struct {
  tx_emitter *emitter;
  tx_slabs slabs;
  tx_expr offset; // of the kernel's element in a slab
} stager;

static tx_stage *add_slab(stager *stager, tx_stage *tensor, bool is_output) {
  tx_emitter *emitter = stager->emitter;
  tx_stage *stand_in = tx_shared_stage(emitter, tensor, tensor->type, stager->slabs.count);
  TX_PUSH(emitter->context, stager->slabs.list, (tx_slab){tensor, stand_in, is_output});
  return stand_in;
}

static tx_expr stage_load(void *state, tx_expr original, tx_expr node) {
  stager *stager = state;
  tx_graph *graph = stager->emitter->graph;
  if (original->op != TX_OP_LOAD ||
      !tx_is_dense(graph, stager->emitter->kernel, original->operands[0], original->operands[1]))
    return node;
  return tx_load(graph, add_slab(stager, node->stage, false), stager->offset, node->operands[1], 1,
                 node->operands[3]);
}

static void copy_slabs(tx_emitter *emitter, const tx_slabs *slabs, bool outputs) {
  TX_EACH (slab, slabs->list) {
    if (slab->is_output != outputs)
      continue;
    const char *first = tx_text(emitter, slabs->first), *available = tx_text(emitter, slabs->available);
    const char *ends[] = {
        tx_pointer_to(emitter, slab->stand_in, !outputs),
        tx_format(emitter->context, "&%s[%s]", tx_pointer_to(emitter, slab->tensor, outputs), first)};
    TX_LINE(emitter, "copy_slab<%d, %" PRId64 ">(%s, %s, %s);", emitter->schedule->threads, slabs->count,
            ends[outputs], ends[!outputs], available);
  }
}

static tx_slabs tx_load_slabs(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  tx_kernel *kernel = tx_duplicate(emitter->context, emitter->kernel, 1, sizeof *kernel);
  int64_t columns = tx_extent(kernel->column)->value.integer,
          rows = emitter->schedule->threads / ((const tx_row_params *)emitter->params)->threads_per_row;
  stager stager = {
      emitter,
      {.count = rows * columns},
      tx_add(graph, tx_times(graph, tx_remainder(graph, kernel->row, rows), columns), kernel->column)};
  stager.slabs.first = tx_times(graph, emitter->block, stager.slabs.count);
  stager.slabs.available =
      tx_subtract(graph, tx_times(graph, tx_extent(kernel->row), columns), stager.slabs.first);
  stager.slabs.available =
      tx_binary(graph, TX_OP_MIN, stager.slabs.available, tx_integer(graph, stager.slabs.count));

  tx_kernel_rewrite(graph, kernel, stage_load, &stager);
  TX_EACH (store, kernel->stores)
    if (tx_is_dense(graph, kernel, store->offset, store->wanted)) {
      store->stage = add_slab(&stager, store->stage, true);
      store->offset = stager.offset;
    }
  emitter->kernel = kernel;
  copy_slabs(emitter, &stager.slabs, false);
  TX_LINE(emitter, "__syncthreads();");
  return stager.slabs;
}

static void tx_store_slabs(tx_emitter *emitter, const tx_slabs *slabs) {
  TX_LINE(emitter, "__syncthreads();");
  copy_slabs(emitter, slabs, true);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = emitter->params;
  layout layout = emitter->kernel->split_rows ? open_band(emitter) : deal_rows(emitter);
  int passes = tx_pass_under(emitter->kernel->passes, emitter->schedule), merges = 0;
  tx_partial *partials = TX_NEW_ARRAY(emitter->context, tx_partial, passes);
  for (int pass = 0; pass < passes; pass++)
    partials[pass] = tx_declare_partial(emitter, pass);
  const char **mailboxes = open_mailboxes(emitter, partials, passes);
  tx_slabs slabs = params->staged ? tx_load_slabs(emitter) : (tx_slabs){0};
  for (int pass = 0; pass < passes; pass++) {
    TX_LINE(emitter, "%s", "");
    tx_declare_total(emitter, &partials[pass], 1);
    reduce_row(&layout, &partials[pass]);
    if (partials[pass].type)
      merge_total(&layout, &partials[pass], mailboxes[pass]);
    merges += partials[pass].type != NULL;
  }
  tx_expr one = tx_integer(graph, 1), leads = tx_below(graph, layout.member, one);
  tx_fragment row = {.lane = tx_integer(graph, 0), .row = layout.row, .row_valid = layout.row_valid};
  tx_emit_row_stores(emitter, &row,
                     params->cluster ? tx_and(graph, leads, tx_below(graph, layout.part, one)) : leads);
  if (params->staged)
    tx_store_slabs(emitter, &slabs);
  if (emitter->kernel->split_rows)
    close_band(emitter, merges);
}

const tx_template tx_row_template = {
    .name = "row",
    .reason = "it reduces along contiguous data",
    .takes_split_reductions = true,
    .works_in_place = true,
    .estimate = tx_estimate_row,
    .lower = tx_lower_row,
    .list_schedules = tx_list_row,
    .describe = tx_describe_row,
    .emit = emit,
};
