// pairs: a block takes a rectangle of the grid, and walks the column a tile at a time. A tile is a slice of
// operands for each column, in shared memory; the next one is on its way into registers while this one is
// used. A thread's lanes are its own small rectangle.
#include "passes/schedule/pairs.h"
#include "codegen/partial.h"
#include "ir/affine.h"

enum { LONGEST_RUN = 4 };

// One direction of the grid. A thread's places along it come in runs, which it reads as vectors.
typedef struct {
  tx_expr extent;
  int length, each, run; // of the block, of a thread, and of a run
  tx_expr first, own;    // the block's first place, and the thread's first within the block
} side;

typedef struct {
  tx_emitter *emitter;
  const tx_pairs_params *params;
  const tx_pairing *pairing;
  side sides[2]; // by operand kind
  tx_expr batch, member, lane;
  const char **names; // for each operand, of its field in a slice
} pair_tiler;

static side side_of(const pair_tiler *tiler, tx_expr index, int length, int each, tx_expr tile,
                    tx_expr thread, const char *name) {
  tx_emitter *emitter = tiler->emitter;
  int run = tiler->params->tile_columns > 1 ? TX_MIN(each, LONGEST_RUN) : 1;
  tile = tx_define_index(emitter, tx_format(emitter->context, "tile_%s", name), tile);
  tx_expr first = tx_times(emitter->graph, tile, length);
  tx_expr own = tx_times(emitter->graph, tx_define_index(emitter, name, thread), run);
  return (side){tx_extent(index), length, each, run, first, own};
}

static tx_expr place_along(tx_graph *graph, const side *side, tx_expr nth) {
  tx_expr runs = tx_times(graph, tx_quotient(graph, nth, side->run), side->length / side->each * side->run);
  return tx_add(graph, tx_add(graph, side->own, runs), tx_remainder(graph, nth, side->run));
}

// Where a thread's lane is within the block, along the side of this kind.
static tx_expr place_of(const pair_tiler *tiler, tx_operand_kind kind, tx_expr lane) {
  tx_graph *graph = tiler->emitter->graph;
  int wide = tiler->sides[TX_OPERAND_ACROSS].each;
  return place_along(graph, &tiler->sides[kind],
                     kind == TX_OPERAND_DOWN ? tx_quotient(graph, lane, wide)
                                             : tx_remainder(graph, lane, wide));
}

// What lies past an edge repeats the last that exists, so it needs no guard, and fails no check of its own.
static tx_expr clamped(tx_graph *graph, tx_expr position, tx_expr extent) {
  return tx_min(graph, position, tx_plus(graph, extent, -1));
}

static tx_expr position_at(const pair_tiler *tiler, tx_operand_kind kind, tx_expr place) {
  tx_graph *graph = tiler->emitter->graph;
  return clamped(graph, tx_add(graph, tiler->sides[kind].first, place), tiler->sides[kind].extent);
}

typedef struct {
  tx_expr from[4], to[4];
} point;

static point point_at(const pair_tiler *tiler, tx_expr down, tx_expr across, tx_expr column) {
  const tx_pairing *pairing = tiler->pairing;
  return (point){{pairing->batch, pairing->down, pairing->across, pairing->kernel.column},
                 {tiler->batch, down, across, column}};
}

static point point_of_lane(const pair_tiler *tiler, tx_expr lane) {
  return point_at(tiler, position_at(tiler, TX_OPERAND_DOWN, place_of(tiler, TX_OPERAND_DOWN, lane)),
                  position_at(tiler, TX_OPERAND_ACROSS, place_of(tiler, TX_OPERAND_ACROSS, lane)),
                  tiler->pairing->kernel.column);
}

static void use_kernel_at(const pair_tiler *tiler, point point) {
  tx_emitter *emitter = tiler->emitter;
  tx_kernel *kernel = tx_duplicate(emitter->context, emitter->schedule->kernel, 1, sizeof *kernel);
  tx_kernel_substitute(emitter->graph, kernel, point.from, point.to, TX_COUNT(point.from));
  emitter->kernel = kernel;
}

// ---- Operands ----

// How the block's threads share out an operand's part of a tile: neighbours take what is adjacent in memory.
// That of a held operand is just a thread's lanes.
typedef struct {
  tx_expr loop, valid;
  tx_expr slice, place;
} share;

static share share_of(const pair_tiler *tiler, const tx_pair_operand *operand) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_pairs_params *params = tiler->params;
  if (operand->kind == TX_OPERAND_HELD)
    return (share){.loop = tiler->lane,
                   .valid = tx_below(graph, tx_integer(graph, 0), tx_extent(emitter->kernel->column))};
  int length = tx_slice_elements(operand, params), count = length * params->depth;
  tx_expr step = tx_loop_index(emitter, TX_LOOP_STEP, (count + params->threads - 1) / params->threads);
  tx_expr element = tx_add(graph, tx_times(graph, step, params->threads), emitter->thread);
  int inner = operand->along_column ? params->depth : length;
  tx_expr digits[] = {tx_quotient(graph, element, inner), tx_remainder(graph, element, inner)};
  return (share){step, tx_below(graph, element, tx_integer(graph, count)), digits[operand->along_column],
                 digits[!operand->along_column]};
}

static const char *register_of(const pair_tiler *tiler, const tx_pair_operand *operand, tx_expr loop) {
  return tx_format(tiler->emitter->context, "%s[%s]", tiler->names[operand - tiler->pairing->operands.items],
                   tx_text(tiler->emitter, loop));
}

static const char *in_tile(const pair_tiler *tiler, const tx_pair_operand *operand, tx_expr slice,
                           tx_expr place) {
  tx_emitter *emitter = tiler->emitter;
  const char *field = tx_format(emitter->context, "tile[%s].%s", tx_text(emitter, slice),
                                tiler->names[operand - tiler->pairing->operands.items]);
  return operand->kind == TX_OPERAND_COMMON
             ? field
             : tx_format(emitter->context, "%s[%s]", field, tx_text(emitter, place));
}

// Operands that are shared out alike share a loop. Returns the end of the run that starts at `first`.
static const tx_pair_operand *open_share(const pair_tiler *tiler, const tx_pair_operand *first,
                                         share *shared) {
  const tx_pair_operand *end = first, *last = tiler->pairing->operands.items + tiler->pairing->operands.count;
  while (end < last && end->kind == first->kind &&
         (end->kind >= TX_OPERAND_COMMON || end->along_column == first->along_column))
    end++;
  *shared = share_of(tiler, first);
  tx_open_loop(tiler->emitter, shared->loop);
  tx_open_if(tiler->emitter, shared->valid);
  return end;
}

static point point_of_share(const pair_tiler *tiler, tx_operand_kind kind, const share *share,
                            tx_expr first) {
  tx_graph *graph = tiler->emitter->graph;
  if (kind == TX_OPERAND_HELD)
    return point_of_lane(tiler, share->loop);
  tx_expr position = kind == TX_OPERAND_COMMON ? share->place : position_at(tiler, kind, share->place);
  return point_at(
      tiler, position, position,
      clamped(graph, tx_add(graph, first, share->slice), tx_extent(tiler->pairing->kernel.column)));
}

typedef enum { HOLD, FETCH, PUBLISH, FETCH_AND_PUBLISH } move;

// Those of one loop are declared together, since they may share a vector.
static tx_exprs values_at(const pair_tiler *tiler, const tx_pair_operand *operand, const tx_pair_operand *end,
                          point point) {
  tx_emitter *emitter = tiler->emitter;
  tx_exprs values = {0};
  for (; operand < end; operand++)
    TX_PUSH(emitter->context, values,
            tx_substitute(emitter->graph, operand->value, point.from, point.to, TX_COUNT(point.from)));
  tx_declare_shared(emitter, values);
  return values;
}

// HOLD and FETCH compute operands into registers: the held ones, or those of the tile that starts at column
// `first`. PUBLISH takes the latter on to shared memory.
static void move_operands(const pair_tiler *tiler, move move, tx_expr first) {
  tx_emitter *emitter = tiler->emitter;
  const tx_pair_operand *operand = tiler->pairing->operands.items,
                        *last = operand + tiler->pairing->operands.count;
  while (operand < last) {
    if ((operand->kind == TX_OPERAND_HELD) != (move == HOLD)) {
      operand++;
      continue;
    }
    share share;
    const tx_pair_operand *end = open_share(tiler, operand, &share);
    const tx_expr *value =
        move == PUBLISH
            ? NULL
            : values_at(tiler, operand, end, point_of_share(tiler, operand->kind, &share, first)).items;
    for (; operand < end; operand++) {
      const char *own = register_of(tiler, operand, share.loop),
                 *from = value ? tx_text(emitter, *value++) : own;
      TX_LINE(emitter, "%s = %s;", move >= PUBLISH ? in_tile(tiler, operand, share.slice, share.place) : own,
              from);
    }
    tx_close(emitter);
    tx_close(emitter);
  }
}

static void declare_operands(pair_tiler *tiler) {
  tx_emitter *emitter = tiler->emitter;
  const tx_pairing *pairing = tiler->pairing;
  int padding = tx_slice_bytes(pairing, tiler->params);
  tiler->names = TX_NEW_ARRAY(emitter->context, const char *, pairing->operands.count);
  tx_write_open(&emitter->writer, "struct alignas(16) Slice");
  for (int k = 0; k < pairing->operands.count; k++) {
    const tx_pair_operand *operand = &pairing->operands.items[k];
    int count = tx_slice_elements(operand, tiler->params);
    tiler->names[k] = tx_users_name(emitter, operand->name, count ? "tiled" : "own");
    padding -= count * tx_type_bytes(operand->value->type);
    if (count)
      TX_LINE(emitter, count > 1 ? "%s %s[%d];" : "%s %s;", tx_cuda_type(operand->value->type),
              tiler->names[k], count);
  }
  if (padding > 0)
    TX_LINE(emitter, "char padding[%d];", padding);
  tx_write_close(&emitter->writer, ";");
  TX_LINE(emitter, "Slice *const tile = %s;",
          tx_shared_array(emitter, "Slice",
                          (int64_t)tiler->params->depth * tx_slice_bytes(pairing, tiler->params)));
  for (int k = 0; k < pairing->operands.count; k++) {
    const tx_pair_operand *operand = &pairing->operands.items[k];
    if (operand->kind == TX_OPERAND_HELD || !tiler->params->is_direct)
      TX_LINE(emitter, "%s %s[%d] = {};", tx_cuda_type(operand->value->type), tiler->names[k],
              (int)share_of(tiler, operand).loop->range.high + 1);
  }
}

// The CUDA compiler turns these reads into vectors, once it has unrolled the loops.
static void name_operands(const pair_tiler *tiler, tx_expr step, tx_expr slice) {
  tx_emitter *emitter = tiler->emitter;
  if (tx_loop_of(step))
    tx_name_as(emitter, step, "step", TX_LOOP_STEP);
  if (tx_loop_of(tiler->lane))
    tx_name_as(emitter, tiler->lane, "lane", TX_LOOP_LANE);
  TX_EACH (operand, tiler->pairing->operands) {
    tx_expr place = operand->kind < TX_OPERAND_COMMON ? place_of(tiler, operand->kind, tiler->lane) : NULL;
    const char *text = operand->kind == TX_OPERAND_HELD ? register_of(tiler, operand, tiler->lane)
                                                        : in_tile(tiler, operand, slice, place);
    tx_name_as(emitter, operand->variable, text,
               (operand->kind == TX_OPERAND_HELD ? 0 : tx_loop_of(step)) |
                   (operand->kind == TX_OPERAND_COMMON ? 0 : tx_loop_of(tiler->lane)));
  }
}

// ---- The main loop ----

// The threads that share a rectangle take the tile's slices from `from` to `to`, so many at a time.
static void reduce_slices(const pair_tiler *tiler, const tx_partial *partial, tx_expr start, tx_expr from,
                          tx_expr to, int unroll) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  tx_fragment fragment = tx_new_fragment(emitter, unroll, (int)tiler->lane->range.high + 1);
  tx_expr at = tx_open_range(emitter, "at", tx_add(graph, from, tx_times(graph, tiler->member, unroll)), to,
                             (int64_t)tiler->params->threads_per_row * unroll);
  tx_expr slice = tx_add(graph, at, fragment.step);
  name_operands(tiler, fragment.step, slice);
  fragment.column = tx_add(graph, start, slice);
  tx_reduce_fragments(emitter, partial, &fragment, 1);
  tx_close(emitter);
}

static void reduce_tile(const pair_tiler *tiler, const tx_partial *partial, tx_expr start, tx_expr end) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  int unroll = tiler->params->unroll;
  start = tx_define_index(emitter, "start", start);
  tx_expr count =
      tx_define_index(emitter, "count",
                      tx_min(graph, tx_subtract(graph, end, start), tx_integer(graph, tiler->params->depth)));
  bool is_even = tx_is_multiple(tx_extent(emitter->kernel->column), unroll);
  tx_expr whole = is_even ? count : tx_times(graph, tx_quotient(graph, count, unroll), unroll);
  reduce_slices(tiler, partial, start, tx_integer(graph, 0), whole, unroll);
  if (!is_even)
    reduce_slices(tiler, partial, start, whole, count, 1);
}

static void fetch_tile(const pair_tiler *tiler, move move, tx_expr first, tx_expr end) {
  tx_open_if(tiler->emitter, tx_below(tiler->emitter->graph, first, end));
  move_operands(tiler, move, first);
  tx_close(tiler->emitter);
}

// Each round fetches a tile and uses the one before it, so there is one more round than there are tiles.
static void emit_main_loop(const pair_tiler *tiler, const tx_partial *partial, tx_expr part) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_pairs_params *params = emitter->params;
  tx_expr begin = tx_integer(graph, 0), end = tx_extent(emitter->kernel->column);
  if (params->split > 1) {
    tx_expr length =
        tx_times(graph, tx_quotient_up(graph, end, (int64_t)params->split * params->unroll), params->unroll);
    begin = tx_define_index(emitter, "begin", tx_min(graph, tx_multiply(graph, part, length), end));
    end = tx_define_index(emitter, "end", tx_min(graph, tx_add(graph, begin, length), end));
  }
  tx_expr next = tx_open_range(emitter, "next", begin, tx_plus(graph, end, params->depth), params->depth);
  if (!params->is_direct)
    fetch_tile(tiler, FETCH, next, end);
  tx_open_if(emitter, tx_below(graph, begin, next));
  reduce_tile(tiler, partial, tx_plus(graph, next, -params->depth), end);
  tx_close(emitter);
  TX_LINE(emitter, "__syncthreads();");
  if (params->is_direct)
    fetch_tile(tiler, FETCH_AND_PUBLISH, next, end);
  else
    move_operands(tiler, PUBLISH, next);
  TX_LINE(emitter, "__syncthreads();");
  tx_close(emitter);
}

// A run across is one vector, if the grid's width keeps it whole.
static void store_results(const pair_tiler *tiler, const tx_partial *partial) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const side *down = &tiler->sides[TX_OPERAND_DOWN], *across = &tiler->sides[TX_OPERAND_ACROSS];
  int vector = tx_is_multiple(across->extent, across->run) ? across->run : 1;
  tx_fragment fragment = tx_new_fragment(emitter, down->each * across->each / vector, vector);
  tx_expr own = tx_times(graph, fragment.step, vector), place = place_of(tiler, TX_OPERAND_DOWN, own);
  tx_expr vectors = tx_quotient(graph, across->extent, vector);
  tx_expr nth =
      tx_quotient(graph, tx_add(graph, across->first, place_of(tiler, TX_OPERAND_ACROSS, own)), vector);
  fragment.row_valid = fragment.valid = tx_and(
      graph, tx_below(graph, tx_add(graph, down->first, place), down->extent), tx_below(graph, nth, vectors));
  use_kernel_at(tiler,
                point_at(tiler, position_at(tiler, TX_OPERAND_DOWN, place),
                         tx_add(graph, tx_times(graph, clamped(graph, nth, vectors), vector), fragment.lane),
                         fragment.column));
  const char *holder = !partial->lanes ? partial->total
                                       : tx_format(emitter->context, "%s[%s * %d + %s]", partial->total,
                                                   tx_loop_of(fragment.step) ? "step" : "0", vector,
                                                   tx_loop_of(fragment.lane) ? "lane" : "0");
  tx_bind_results(emitter, partial, holder, tx_loop_of(fragment.step) | tx_loop_of(fragment.lane));
  tx_open_if(emitter, tx_below(graph, tiler->member, tx_integer(graph, 1)));
  tx_emit_stores(emitter, &fragment, -1);
  tx_close(emitter);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_pairs_params *params = emitter->params;
  const tx_pairing *pairing = emitter->kernel->lowered;
  emitter->visits_in_order = true;
  tx_expr grid[] = {tx_extent(pairing->batch),
                    tx_quotient_up(graph, tx_extent(pairing->down), params->tile_rows),
                    tx_quotient_up(graph, tx_extent(pairing->across), params->tile_columns)};
  tx_expr groups = tx_product(graph, grid, 3), tiles[3], threads[3];
  tx_set_blocks(emitter, tx_times(graph, groups, params->split));
  tx_expr group = tx_quotient(graph, emitter->block, params->split),
          part = tx_remainder(graph, emitter->block, params->split);
  tx_unflatten(graph, group, grid, 3, tiles);
  tx_unflatten(graph, emitter->thread,
               (tx_expr[]){tx_integer(graph, params->threads_per_row),
                           tx_integer(graph, params->tile_rows / params->thread_rows),
                           tx_integer(graph, params->tile_columns / params->thread_columns)},
               3, threads);
  pair_tiler tiler = {.emitter = emitter,
                      .params = params,
                      .pairing = pairing,
                      .batch = tx_define_index(emitter, "batch", tiles[0]),
                      .member = tx_define_index(emitter, "member", threads[0]),
                      .lane = tx_loop_index(emitter, TX_LOOP_LANE, tx_pairs_lanes(params))};
  tiler.sides[TX_OPERAND_DOWN] =
      side_of(&tiler, pairing->down, params->tile_rows, params->thread_rows, tiles[1], threads[1], "down");
  tiler.sides[TX_OPERAND_ACROSS] = side_of(&tiler, pairing->across, params->tile_columns,
                                           params->thread_columns, tiles[2], threads[2], "across");
  use_kernel_at(&tiler, point_of_lane(&tiler, tiler.lane));

  declare_operands(&tiler);
  move_operands(&tiler, HOLD, NULL);
  tx_partial partial = tx_declare_partial(emitter, 0);
  tx_declare_total(emitter, &partial, "total", tx_loop_of(tiler.lane) ? tx_pairs_lanes(params) : 0);
  emit_main_loop(&tiler, &partial, part);

  const char *slots = tx_total_slots(emitter, &partial, tx_pairs_merge_bytes(params, partial.size));
  tx_merge_down(emitter, &partial, params->threads_per_row, group, part, slots);
  store_results(&tiler, &partial);
}

const tx_template tx_pairs_template = {
    .name = "pairs",
    .reason = "many rows share each of its loads",
    .estimate = tx_estimate_pairs,
    .lower = tx_lower_pairs,
    .list_schedules = tx_list_pairs,
    .describe = tx_describe_pairs,
    .emit = emit,
};
