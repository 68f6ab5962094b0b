// row: neighbouring threads share a row, which they take in aligned vectors. If a row is not aligned, a
// scalar head and tail are peeled off. If the threads can take the row in one round, what they have loaded
// stays in their registers for all passes. Where columns are summed too, a block takes all the rows of one
// split of that sum.
#include "passes/schedule/row.h"
#include "codegen/partial.h"
#include <inttypes.h>

typedef struct {
  tx_emitter *emitter;
  const tx_row_params *params;
  tx_expr row, row_valid;
  tx_expr member, part; // which the thread, and its block, are among those that share the row
  tx_expr parts;        // how many blocks do
  tx_expr head;         // the elements before the first whole vector
  tx_expr skip;         // the same, written to cancel in an offset, which then shows that it is aligned
  tx_expr vectors;      // how many are whole
  int most_peeled;      // elements outside them
} row_layout;

static void find_vectors(row_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  int width = layout->params->vector, last = layout->params->peels_last_vector;
  tx_expr start = tx_substitute(graph, kernel->lowered, &kernel->row, &layout->row, 1);
  tx_expr head = tx_remainder(graph, tx_times(graph, start, -1), width),
          rest = tx_subtract(graph, tx_extent(kernel->column), head);
  layout->head = layout->skip = tx_define_index(emitter, "head", head);
  tx_expr vectors = tx_plus(graph, tx_quotient(graph, rest, width), -last);
  layout->vectors =
      tx_define_index(emitter, "vectors", tx_binary(graph, TX_OP_MAX, vectors, tx_integer(graph, 0)));
  layout->most_peeled = (int)(head->range.high + tx_remainder(graph, rest, width)->range.high) + last * width;
  if (tx_is_constant(head))
    return;
  tx_expr first = tx_quotient_up(graph, start, width);
  first = first->range.low < 0 ? first : tx_define_index(emitter, "first_vector", first);
  layout->skip = tx_subtract(graph, tx_times(graph, first, width), start);
}

static tx_fragment vector_fragment(const row_layout *layout, tx_expr first, int pass) {
  tx_graph *graph = layout->emitter->graph;
  const tx_row_params *params = layout->params;
  tx_fragment fragment = tx_new_fragment(layout->emitter, params->unroll, params->vector);
  fragment.may_overread = params->peels_last_vector;
  fragment.has_register_pressure = pass > 0;
  tx_expr vector = tx_add(graph, first, tx_times(graph, fragment.step, params->threads_per_row));
  fragment.row = layout->row;
  fragment.column =
      tx_add(graph, layout->skip, tx_add(graph, tx_times(graph, vector, params->vector), fragment.lane));
  fragment.row_valid = layout->row_valid;
  fragment.valid = tx_and(graph, layout->row_valid, tx_below(graph, vector, layout->vectors));
  return fragment;
}

static tx_fragment peeled_fragment(const row_layout *layout) {
  tx_graph *graph = layout->emitter->graph;
  int threads = layout->params->threads_per_row;
  tx_fragment fragment = tx_new_fragment(layout->emitter, (int)tx_divide_up(layout->most_peeled, threads), 1);
  tx_expr number = tx_add(graph, layout->member, tx_times(graph, fragment.step, threads));
  fragment.row = layout->row;
  fragment.column =
      tx_select(graph, tx_below(graph, number, layout->head), number,
                tx_add(graph, number, tx_times(graph, layout->vectors, layout->params->vector)));
  fragment.row_valid = layout->row_valid;
  fragment.valid =
      tx_and(graph, tx_and(graph, layout->row_valid, tx_below(graph, layout->part, tx_integer(graph, 1))),
             tx_below(graph, fragment.column, tx_extent(layout->emitter->kernel->column)));
  return fragment;
}

// Unless the vectors need a loop, the peeled elements are loaded along with them.
static void reduce_row(const row_layout *layout, const tx_partial *partial) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  int64_t per_block = (int64_t)layout->params->threads_per_row * layout->params->unroll;
  // Blocks take turns, unless each has a number of rounds, which then lie side by side.
  int rounds = layout->params->rounds;
  int64_t per_round = per_block * (rounds ? 1 : layout->params->split);
  tx_expr start = tx_times(graph, layout->part, per_block * TX_MAX(rounds, 1)),
          first = tx_add(graph, start, layout->member);
  tx_expr end =
      rounds ? tx_min(graph, layout->vectors, tx_plus(graph, start, per_block * rounds)) : layout->vectors;
  bool loops = rounds != 1 && layout->vectors->range.high > per_round;
  first = loops ? tx_open_range(emitter, "first", first, end, per_round) : first;
  tx_fragment fragments[2] = {vector_fragment(layout, first, partial->pass)};
  int count = !loops;
  if (loops) {
    tx_reduce_fragments(emitter, partial, fragments, 1);
    tx_close(emitter);
  }
  if (layout->most_peeled > 0)
    fragments[count++] = peeled_fragment(layout);
  if (count > 0)
    tx_reduce_fragments(emitter, partial, fragments, count);
}

static void merge_total(const row_layout *layout, const tx_partial *partial, const char *mailbox) {
  tx_emitter *emitter = layout->emitter;
  const tx_row_params *params = layout->params;
  int warps = params->threads / 32;
  if (params->cluster) {
    if (partial->pass == 0)
      TX_LINE(emitter, "cluster_wait(); // for all mailboxes to be open");
    TX_LINE(emitter, "merge_cluster<%d, %d>(%s, %s, %s);", warps, params->split, partial->total,
            tx_total_slots(emitter, partial, warps * params->split * partial->size), mailbox);
  } else {
    tx_merge_neighbours(emitter, partial, params->threads_per_row);
    if (params->split > 1)
      tx_merge_split(emitter, partial, params->threads_per_row, layout->row, layout->part, layout->parts,
                     tx_total_slots(emitter, partial, params->threads * partial->size));
  }
  tx_finish_total(emitter, partial);
}

static void assign_rows(row_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = layout->params;
  int height = tx_rows_per_block(params);
  tx_expr rows = tx_extent(emitter->kernel->row);
  tx_set_blocks(emitter, tx_times(graph, tx_quotient_up(graph, rows, height), params->split));
  tx_expr row = tx_add(graph, tx_times(graph, tx_quotient(graph, emitter->block, params->split), height),
                       tx_quotient(graph, emitter->thread, params->threads_per_row));
  layout->row = params->via_shared ? row : tx_define_index(emitter, "row", row);
  layout->parts = tx_integer(graph, params->split);
  layout->part = tx_remainder(graph, emitter->block, params->split);
  layout->row_valid = height == 1 ? tx_boolean(graph, true) : tx_below(graph, layout->row, rows);
}

// The one row of a batch's member has as many blocks as its length needs.
static void deal_row(row_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  layout->parts = tx_quotient_up(graph, tx_extent(emitter->kernel->column), tx_dealt_columns(layout->params));
  tx_set_blocks(emitter, layout->parts);
  layout->row = tx_integer(graph, 0);
  layout->part = emitter->block;
  layout->row_valid = tx_boolean(graph, true);
}

// Opens the loop over the rows whose columns a block sums. All threads go round equally often, since they
// share barriers.
static void open_column_sums(row_layout *layout) {
  tx_emitter *emitter = layout->emitter;
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = layout->params;
  const tx_kernel *kernel = emitter->kernel;
  tx_expr rows = tx_extent(kernel->row), height = tx_integer(graph, kernel->split_rows);
  tx_set_blocks(emitter, tx_quotient_up(graph, rows, kernel->split_rows));
  TX_EACH (store, kernel->stores) {
    if (!store->is_summed)
      continue;
    const char *name = tx_unique_name(emitter, "column_sums");
    tx_map_put(emitter->context, &emitter->column_sums, store->stage, name);
    TX_LINE(emitter, "%s %s[%d][%d] = {};", tx_cuda_type(store->value->type), name, params->unroll,
            params->vector);
  }
  int at_once = tx_rows_per_block(params);
  tx_expr turn =
      tx_open_range(emitter, "turn", tx_integer(graph, 0), tx_quotient_up(graph, height, at_once), 1);
  tx_expr within = tx_add(graph, tx_times(graph, turn, at_once),
                          tx_quotient(graph, emitter->thread, params->threads_per_row));
  layout->row =
      tx_define_index(emitter, "row", tx_add(graph, tx_multiply(graph, emitter->block, height), within));
  layout->part = tx_integer(graph, 0);
  layout->row_valid = tx_and(graph, tx_below(graph, within, height), tx_below(graph, layout->row, rows));
}

static void close_column_sums(tx_emitter *emitter, const tx_row_params *params, int merges) {
  if (merges == 1 && params->threads_per_row > 32)
    TX_LINE(emitter, "__syncthreads(); // the next row's merge uses the same slots");
  tx_close(emitter);
  int64_t columns = tx_extent(emitter->kernel->column)->value.integer;
  int widest = 0;
  TX_EACH (store, emitter->kernel->stores)
    widest = TX_MAX(widest, store->is_summed ? tx_type_bytes(store->value->type) : 0);
  const char *slots = tx_shared_array(emitter, "char", tx_shared_rows_bytes(params, columns, widest));
  TX_EACH (store, emitter->kernel->stores)
    if (store->is_summed)
      TX_LINE(emitter, "store_column_sums<%d, %d, %d>(%s, %s, %s);", params->threads_per_row,
              tx_rows_per_block(params), (int)columns, tx_pointer_to(emitter, store->stage, true),
              (const char *)tx_map_get(&emitter->column_sums, store->stage), slots);
}

static const char **open_mailboxes(tx_emitter *emitter, const tx_partial *partials, int passes) {
  const tx_row_params *params = emitter->params;
  const char **mailboxes = TX_NEW_ARRAY(emitter->context, const char *, passes);
  if (!params->cluster)
    return mailboxes;
  tx_open(emitter, "if (thread == 0)");
  for (int pass = 0; pass < passes && partials[pass].type; pass++) {
    mailboxes[pass] = tx_shared_array(emitter, "Mailbox", sizeof(uint64_t));
    TX_LINE(emitter, "open_mailbox(%s);", mailboxes[pass]);
  }
  tx_close(emitter);
  TX_LINE(emitter, "cluster_arrive();");
  return mailboxes;
}

// ---- A block's rows by way of shared memory, moved there and back in whole vectors ----

typedef struct {
  tx_stage *tensor, *shared;
  bool is_output;
} shared_rows;

typedef struct {
  tx_emitter *emitter;
  int64_t columns, count;   // the elements of each tensor that a row has, and that a block has
  tx_expr offset;           // of the kernel's element among them
  tx_expr first, available; // the offset of the block's first element, and how many there are from there on
  TX_VECTOR(shared_rows) list;
} row_copier;

static tx_stage *share_rows(row_copier *copier, tx_stage *tensor, bool is_output) {
  int64_t bytes = tx_shared_rows_bytes(copier->emitter->params, copier->columns, tx_type_bytes(tensor->type));
  tx_stage *shared = tx_shared_stage(copier->emitter, tensor, tensor->type, bytes);
  TX_PUSH(copier->emitter->context, copier->list, (shared_rows){tensor, shared, is_output});
  return shared;
}

static tx_expr load_from_shared(void *state, tx_expr original, tx_expr node) {
  row_copier *copier = state;
  tx_graph *graph = copier->emitter->graph;
  if (original->op != TX_OP_LOAD ||
      !tx_is_dense(graph, copier->emitter->kernel, original->operands[0], original->operands[1]))
    return node;
  return tx_load(graph, share_rows(copier, node->stage, false), copier->offset, node->operands[1], 1,
                 node->operands[3]);
}

static void copy_rows(const row_copier *copier, bool outputs) {
  tx_emitter *emitter = copier->emitter;
  TX_EACH (rows, copier->list) {
    if (rows->is_output != outputs)
      continue;
    const char *first = tx_text(emitter, copier->first), *available = tx_text(emitter, copier->available);
    const char *ends[] = {
        tx_pointer_to(emitter, rows->shared, !outputs),
        tx_format(emitter->context, "&%s[%s]", tx_pointer_to(emitter, rows->tensor, outputs), first)};
    TX_LINE(emitter, "block_copy<%d, %" PRId64 ">(%s, %s, %s);", emitter->code->threads, copier->count,
            ends[outputs], ends[!outputs], available);
  }
}

// Copies in what the kernel reads densely, and turns the emitter's kernel into one that uses the copies.
static row_copier copy_rows_in(tx_emitter *emitter, int rows) {
  tx_graph *graph = emitter->graph;
  tx_kernel *kernel = tx_duplicate(emitter->context, emitter->kernel, 1, sizeof *kernel);
  int64_t columns = tx_extent(kernel->column)->value.integer;
  row_copier copier = {emitter, columns, .count = rows * columns};
  copier.offset =
      tx_add(graph, tx_times(graph, tx_remainder(graph, kernel->row, rows), columns), kernel->column);
  copier.first = tx_times(graph, emitter->block, copier.count);
  tx_expr rest = tx_subtract(graph, tx_times(graph, tx_extent(kernel->row), columns), copier.first);
  copier.available = tx_min(graph, rest, tx_integer(graph, copier.count));

  tx_kernel_rewrite(graph, kernel, load_from_shared, &copier);
  TX_EACH (store, kernel->stores)
    if (tx_is_dense(graph, kernel, store->offset, store->wanted)) {
      store->stage = share_rows(&copier, store->stage, true);
      store->offset = copier.offset;
    }
  emitter->kernel = kernel;
  copy_rows(&copier, false);
  TX_LINE(emitter, "__syncthreads();");
  return copier;
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_row_params *params = emitter->params;
  row_layout layout = {emitter, .params = params};
  (emitter->kernel->split_rows ? open_column_sums : params->rounds ? deal_row : assign_rows)(&layout);
  layout.member = tx_remainder(graph, emitter->thread, params->threads_per_row);
  find_vectors(&layout);
  int passes = tx_pass_under(emitter->kernel->passes, emitter->schedule), merges = 0;
  tx_partial *partials = TX_NEW_ARRAY(emitter->context, tx_partial, passes);
  for (int pass = 0; pass < passes; pass++)
    partials[pass] = tx_declare_partial(emitter, pass);
  const char **mailboxes = open_mailboxes(emitter, partials, passes);
  row_copier copier = params->via_shared ? copy_rows_in(emitter, tx_rows_per_block(params)) : (row_copier){0};
  for (int pass = 0; pass < passes; pass++) {
    TX_LINE(emitter, "%s", "");
    tx_declare_total(emitter, &partials[pass], "total", 0);
    reduce_row(&layout, &partials[pass]);
    if (partials[pass].type)
      merge_total(&layout, &partials[pass], mailboxes[pass]);
    merges += partials[pass].type != NULL;
  }
  tx_expr one = tx_integer(graph, 1), leads = tx_below(graph, layout.member, one);
  leads = params->cluster ? tx_and(graph, leads, tx_below(graph, layout.part, one)) : leads;
  tx_emit_row_stores(emitter, layout.row, NULL, tx_and(graph, layout.row_valid, leads));
  if (params->via_shared) {
    TX_LINE(emitter, "__syncthreads();");
    copy_rows(&copier, true);
  }
  if (emitter->kernel->split_rows)
    close_column_sums(emitter, params, merges);
}

const tx_template tx_row_template = {
    .name = "row",
    .reason = "it reduces along contiguous data",
    .takes_split_reductions = true,
    .works_in_place = true,
    .overwrites_rows = true,
    .takes_batches = true,
    .estimate = tx_estimate_row,
    .lower = tx_lower_row,
    .list_schedules = tx_list_row,
    .describe = tx_describe_row,
    .emit = emit,
};
