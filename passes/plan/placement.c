// A reduction or scan fixes the kernel's rows and columns. A map then either has an element for each row, or
// some of its dimensions make up the column and the others the row; or, as after a reshape, its elements are
// those of the rows in turn. Its neighbours decide which.
#include "passes/plan/placement.h"
#include "ir/affine.h"

enum { ROW_NUMBER = 100, COLUMN_NUMBER, POSITION_NUMBER };

static const char OTHER_THREAD[] = "one needs elements that another thread would compute";

typedef struct {
  tx_graph *graph;
  tx_kernel *kernel;
  const tx_usage *usage;
  tx_placement *placements;
} placer;

bool tx_is_read_outside(const tx_kernel *kernel, const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (tx_find_stage(kernel->stages, use->reader) < 0)
      return true;
  return false;
}

tx_expr tx_is_inside(tx_graph *graph, const tx_stage *stage, const tx_expr *before, const tx_expr *after) {
  tx_expr inside = tx_boolean(graph, true);
  for (int k = 0; k < stage->rank; k++)
    if (!tx_equals(tx_within(graph, before[k], stage->shape[k]), 1))
      inside = tx_and(graph, inside, tx_within(graph, after[k], stage->shape[k]));
  return inside;
}

// As bits, the indices that a stage itself puts along a row.
static unsigned own_columns(const tx_stage *stage) {
  if (stage->kind == TX_STAGE_REDUCE)
    return tx_reduced_indices(stage);
  if (stage->length)
    return 1U << (stage->depth - 1);
  return tx_has_lines(stage) ? 1U << stage->axis : tx_all_indices(stage);
}

// Those that are left for the row. A word's position is neither.
static unsigned rows_beside(const tx_stage *stage, unsigned columns) {
  return stage->kind == TX_STAGE_RANKED ? tx_output_indices(stage) & ~columns : ~columns;
}

static void spread(tx_graph *graph, tx_placement *placement, unsigned indices, tx_expr flat) {
  tx_expr picked[TX_MAX_DOMAIN];
  tx_spread(graph, picked, tx_pick_indices(placement->stage, indices, picked), flat, placement->point);
}

// Digits that a bounded size has parted join again only if they are in place before they are flattened.
static bool is_own_element(tx_graph *graph, const tx_placement *reader, tx_expr read, tx_expr offset) {
  const tx_stage *stage = read->stage;
  return tx_at_placement(graph, reader, tx_flatten(graph, read->operands, stage->shape, stage->rank)) ==
             offset ||
         tx_flatten(graph, tx_at_placement(graph, reader, read)->operands, stage->shape, stage->rank) ==
             offset;
}

static bool reads_line_up(const placer *placer, const tx_placement *reader, const tx_placement *writer) {
  tx_graph *graph = placer->graph;
  const tx_stage *stage = writer->stage;
  tx_expr column = placer->kernel->column, offset = writer->offset;
  if (reader->is_last)
    offset = tx_substitute(graph, offset, &column, (tx_expr[]){tx_plus(graph, tx_extent(column), -1)}, 1);
  TX_EACH (read, reader->inner_reads) {
    if ((*read)->stage != stage)
      continue;
    tx_expr inside = tx_stage_has(graph, stage, (*read)->operands);
    // The last split may reach past the rows, but a kernel takes only those that there are.
    bool is_own = tx_equals(reader->is_summed ? tx_at_placement(graph, reader, inside) : inside, 1) &&
                  is_own_element(graph, reader, *read, offset);
    if (writer->is_summed || (writer->is_last && !reader->is_last) ||
        !(is_own || tx_reads_within_pair(graph, placer->kernel, reader, *read, writer)))
      return false;
  }
  return true;
}

// Places the stage at its `point`, if that suits those that are placed.
static bool try_point(const placer *placer, tx_placement *placement, bool per_row) {
  tx_graph *graph = placer->graph;
  const tx_kernel *kernel = placer->kernel;
  const tx_stage *stage = placement->stage;
  placement->per_row = per_row || (stage->kind == TX_STAGE_REDUCE && !placement->is_summed);
  placement->offset = stage->target ? NULL : tx_flatten(graph, placement->point, stage->shape, stage->rank);
  for (int k = 0; k < kernel->stages.count; k++) {
    const tx_placement *other = &placer->placements[k];
    if (other->placed &&
        !(reads_line_up(placer, placement, other) && reads_line_up(placer, other, placement)))
      return false;
  }
  return placement->placed = true;
}

static bool try_place(const placer *placer, tx_placement *placement, unsigned columns, bool per_row) {
  tx_graph *graph = placer->graph;
  const tx_kernel *kernel = placer->kernel;
  const tx_stage *stage = placement->stage;
  if (tx_count_among(graph, stage, rows_beside(stage, columns)) != tx_extent(kernel->row) ||
      (!per_row && tx_count_among(graph, stage, columns) != tx_extent(kernel->column)))
    return false;
  if (stage->kind == TX_STAGE_RANKED) {
    if (tx_count_terms(graph, stage) != tx_extent(kernel->position))
      return false;
    placement->point[stage->rank] = kernel->position;
  }
  spread(graph, placement, rows_beside(stage, columns), kernel->row);
  spread(graph, placement, columns, kernel->column);
  return try_point(placer, placement, per_row);
}

static bool try_flat(const placer *placer, tx_placement *placement) {
  tx_graph *graph = placer->graph;
  tx_expr row = placer->kernel->row, column = placer->kernel->column;
  unsigned all = tx_all_indices(placement->stage);
  if (tx_count_among(graph, placement->stage, all) != tx_multiply(graph, tx_extent(row), tx_extent(column)))
    return false;
  spread(graph, placement, all, tx_add(graph, tx_multiply(graph, row, tx_extent(column)), column));
  return try_point(placer, placement, false);
}

// The matrix is the kernel's rows by its columns; or, after a product, each of its elements is a row.
static bool try_split_sum(const placer *placer, tx_placement *placement, bool per_row) {
  tx_graph *graph = placer->graph;
  tx_kernel *kernel = placer->kernel;
  const tx_stage *stage = placement->stage;
  int64_t height = tx_extent(stage->domain[2])->value.integer, width = stage->shape[1]->value.integer;
  tx_expr row = per_row ? tx_quotient(graph, kernel->row, width) : kernel->row,
          column = per_row ? tx_remainder(graph, kernel->row, width) : kernel->column;
  if (tx_times(graph, stage->unsplit_rows, per_row ? width : 1) != tx_extent(kernel->row) ||
      (per_row ? height != TX_ACCUMULATOR_ROWS : stage->shape[1] != tx_extent(kernel->column)) ||
      (kernel->split_rows && kernel->split_rows != height))
    return false;
  kernel->split_rows = height;
  placement->is_summed = true;
  placement->point[0] = tx_quotient(graph, row, height);
  placement->point[1] = column;
  placement->point[2] = tx_remainder(graph, row, height);
  return try_point(placer, placement, per_row);
}

// Only a product's epilogue splits the columns.
static bool try_split_row(const placer *placer, tx_placement *placement) {
  tx_graph *graph = placer->graph;
  tx_kernel *kernel = placer->kernel;
  const tx_stage *stage = placement->stage;
  int64_t width = stage->unsplit_columns->value.integer;
  if (tx_times(graph, stage->unsplit_rows, width) != tx_extent(kernel->row))
    return false;
  tx_expr column = tx_remainder(graph, kernel->row, width);
  kernel->split_rows = TX_ACCUMULATOR_ROWS;
  placement->is_summed = true;
  placement->point[0] = tx_quotient(graph, column, TX_SUBTILE_COLUMNS);
  placement->point[1] = tx_quotient(graph, kernel->row, width);
  placement->point[2] = tx_subtract(graph, column, tx_times(graph, placement->point[0], TX_SUBTILE_COLUMNS));
  return try_point(placer, placement, true);
}

static bool place_reduction(const placer *placer, tx_placement *placement, const tx_stage *anchor) {
  const tx_stage *stage = placement->stage;
  if (!stage->unsplit_rows || anchor->unsplit_rows)
    return try_place(placer, placement, own_columns(stage), false);
  if (anchor->precision_parts)
    return stage->unsplit_columns ? try_split_row(placer, placement) : try_split_sum(placer, placement, true);
  return !stage->unsplit_columns && stage->combine == TX_COMBINE_SUM &&
         try_split_sum(placer, placement, false);
}

// It is computed at every column, so it can have no checks.
static bool try_last(const placer *placer, tx_placement *placement) {
  const tx_stage *stage = placement->stage;
  placement->is_last = stage->kind == TX_STAGE_MAP && placement->inner_reads.count > 0 &&
                       !(stage->body->contents & TX_HAS_CHECK) &&
                       tx_extent(placer->kernel->column)->range.low > 0;
  if (!placement->is_last || !try_place(placer, placement, 0, true))
    return placement->is_last = false;
  placement->per_row = false;
  return true;
}

static bool is_aimed_by_inner_read(tx_graph *graph, const tx_placement *update) {
  TX_EACH (read, update->inner_reads)
    for (int k = 0; k < update->stage->rank; k++)
      if (tx_mentions(graph, update->stage->target[k], *read))
        return true;
  return false;
}

// The thread that finds an element's place is not the one that has its sum.
static bool follows_product(const placer *placer, const tx_stage *anchor, const tx_placement *update) {
  return anchor->precision_parts && placer->usage && !update->stage->is_part &&
         update->inner_reads.count > 0 &&
         tx_may_follow_product(placer->kernel, placer->usage, update->stage) &&
         !is_aimed_by_inner_read(placer->graph, update);
}

static bool try_as_read(const placer *placer, tx_placement *update) {
  tx_graph *graph = placer->graph;
  const tx_stage *stage = update->stage;
  tx_expr order[TX_MAX_DOMAIN];
  if (tx_count_points(graph, stage->domain, stage->depth) != tx_extent(placer->kernel->row))
    return false;
  tx_order_as_read(graph, update, order);
  tx_spread(graph, order, stage->depth, placer->kernel->row, update->point);
  return try_point(placer, update, true);
}

// Where nothing decides, the last dimensions make up the column.
static bool place_map(const placer *placer, tx_placement *placement, const tx_stage *anchor) {
  if (follows_product(placer, anchor, placement))
    return try_as_read(placer, placement);
  if (anchor->kind == TX_STAGE_REDUCE && try_place(placer, placement, 0, true))
    return true;
  for (unsigned columns = tx_all_indices(placement->stage) + 1; columns-- > 0;)
    if (try_place(placer, placement, columns, false))
      return true;
  return try_flat(placer, placement) || (anchor->kind == TX_STAGE_SCAN && try_last(placer, placement));
}

static bool reads(const tx_placement *reader, const tx_placement *writer) {
  TX_EACH (read, reader->inner_reads)
    if ((*read)->stage == writer->stage)
      return true;
  return false;
}

// A map beside a placed stage goes before one that is still free to choose.
static tx_placement *next_to_place(const placer *placer) {
  tx_placement *all = placer->placements, *unbound = NULL;
  for (int k = placer->kernel->stages.count - 1; k >= 0; k--) {
    if (all[k].placed)
      continue;
    unbound = &all[k];
    for (int other = 0; other < placer->kernel->stages.count; other++)
      if (all[other].placed && (reads(&all[k], &all[other]) || reads(&all[other], &all[k])))
        return unbound;
  }
  return unbound;
}

static int weight_as_anchor(const tx_stage *stage) {
  return tx_is_element_wise(stage) ? 0 : stage->unsplit_rows ? 1 : 2;
}

static const tx_stage *describe_stages(const placer *placer) {
  const tx_kernel *kernel = placer->kernel;
  const tx_stage *anchor = kernel->stages.items[0];
  for (int k = 0; k < kernel->stages.count; k++) {
    tx_placement *placement = &placer->placements[k];
    placement->stage = kernel->stages.items[k];
    anchor = weight_as_anchor(placement->stage) > weight_as_anchor(anchor) ? placement->stage : anchor;
    tx_exprs nodes = tx_stage_nodes(placer->graph, placement->stage);
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_READ && tx_find_stage(kernel->stages, (*node)->stage) >= 0)
        TX_PUSH(placer->graph->context, placement->inner_reads, *node);
  }
  return anchor;
}

// An update that writes each element once can store a segmented reduction's results, as a map would. It works
// in its base's memory, where nothing else of the kernel may be.
static bool stores_segments(const placer *placer, const tx_stage *anchor, const tx_stage *update) {
  TX_EACH (other, placer->kernel->stages)
    if (*other == update->base || ((*other)->base && *other != update))
      return false;
  return anchor->length && update->never_collides;
}

// So can any `:=` write where a scan says, as in a compaction.
static bool follows_scan(const placer *placer, const tx_stage *anchor, const tx_stage *update) {
  return anchor->kind == TX_STAGE_SCAN && update->base && update->combine == TX_COMBINE_REPLACE &&
         !update->length && tx_find_stage(placer->kernel->stages, update->base) < 0;
}

static const char *place_all(const placer *placer, const tx_stage *anchor) {
  int count = placer->kernel->stages.count;
  if (anchor->kind == TX_STAGE_UPDATE && !anchor->is_part && count > 1)
    return "an update runs alone";
  for (int k = 0; k < count; k++) {
    tx_placement *placement = &placer->placements[k];
    if (tx_is_element_wise(placement->stage) || stores_segments(placer, anchor, placement->stage) ||
        follows_scan(placer, anchor, placement->stage) || follows_product(placer, anchor, placement))
      continue;
    if (placement->stage->kind != anchor->kind)
      return "reductions, scans and updates do not mix";
    if (!place_reduction(placer, placement, anchor))
      return "they run along different rows";
  }
  for (tx_placement *placement; (placement = next_to_place(placer));)
    if (!place_map(placer, placement, anchor))
      return OTHER_THREAD;
  return NULL;
}

// Tries each distance at which a thread of the tensor cores has both partners.
static bool place_with_partners(const placer *placer, const tx_stage *anchor) {
  tx_kernel *kernel = placer->kernel;
  for (int distance = 1; distance <= TX_FARTHEST_PARTNER; distance = TX_MAX(2 * distance, 8)) {
    if (!tx_is_multiple(tx_extent(kernel->row), 2 * distance))
      break;
    for (tx_placement *each = placer->placements; each < placer->placements + kernel->stages.count; each++)
      *each = (tx_placement){each->stage, .inner_reads = each->inner_reads};
    kernel->partner_distance = distance;
    if (!place_all(placer, anchor))
      return true;
  }
  kernel->partner_distance = 0;
  return false;
}

tx_placements tx_place_stages(tx_graph *graph, tx_kernel *kernel, const tx_usage *usage,
                              const char **refusal) {
  placer placer = {graph, kernel, usage, TX_NEW_ARRAY(graph->context, tx_placement, kernel->stages.count)};
  const tx_stage *anchor = describe_stages(&placer);
  TX_EACH (stage, kernel->stages)
    kernel->composite = kernel->composite ? kernel->composite : (*stage)->owner;
  if (kernel->composite)
    anchor = kernel->composite->results.items[kernel->composite->results.count - 1];
  kernel->row =
      tx_index(graph, ROW_NUMBER, tx_count_among(graph, anchor, rows_beside(anchor, own_columns(anchor))));
  kernel->column = tx_index(graph, COLUMN_NUMBER, tx_count_among(graph, anchor, own_columns(anchor)));
  if (anchor->kind == TX_STAGE_RANKED)
    kernel->position = tx_index(graph, POSITION_NUMBER, tx_count_terms(graph, anchor));
  *refusal = kernel->composite ? tx_place_around_composite(graph, kernel, placer.placements)
                               : place_all(&placer, anchor);
  if (*refusal == OTHER_THREAD && anchor->precision_parts && place_with_partners(&placer, anchor))
    *refusal = NULL;
  if (!*refusal)
    return (tx_placements){placer.placements, kernel->stages.count, kernel->stages.count};
  kernel->split_rows = 0; // a multi-output epilogue takes a split sum as any other
  return tx_place_multi_output(graph, kernel, usage, placer.placements);
}
