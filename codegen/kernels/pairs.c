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
  const tx_pairing *pairing;
  side sides[2]; // by operand kind
  tx_expr batch, member, lane;
  const char **names; // for each operand, of its field in a slice
} walker;

static side side_of(tx_emitter *emitter, tx_expr index, int length, int each, tx_expr tile, tx_expr thread,
                    const char *name) {
  tx_graph *graph = emitter->graph;
  int run = ((const tx_pairs_params *)emitter->params)->tile_columns > 1 ? TX_MIN(each, LONGEST_RUN) : 1;
  return (side){
      tx_extent(index),
      length,
      each,
      run,
      tx_times(graph, tx_define_index(emitter, tx_format(emitter->context, "tile_%s", name), tile), length),
      tx_times(graph, tx_define_index(emitter, name, thread), run)};
}

static tx_expr place_along(tx_graph *graph, const side *side, tx_expr nth) {
  tx_expr runs = tx_times(graph, tx_quotient(graph, nth, side->run), side->length / side->each * side->run);
  return tx_add(graph, tx_add(graph, side->own, runs), tx_remainder(graph, nth, side->run));
}

// Where a thread's lane is within the block, along the side of this kind.
static tx_expr place_of(const walker *walker, tx_operand_kind kind, tx_expr lane) {
  tx_graph *graph = walker->emitter->graph;
  int wide = walker->sides[TX_OPERAND_ACROSS].each;
  return place_along(graph, &walker->sides[kind],
                     kind == TX_OPERAND_DOWN ? tx_quotient(graph, lane, wide)
                                             : tx_remainder(graph, lane, wide));
}

// What lies past an edge repeats the last that exists, so it needs no guard, and fails no check of its own.
static tx_expr clamped(tx_graph *graph, tx_expr position, tx_expr extent) {
  return tx_binary(graph, TX_OP_MIN, position, tx_plus(graph, extent, -1));
}

static tx_expr position_at(const walker *walker, tx_operand_kind kind, tx_expr place) {
  tx_graph *graph = walker->emitter->graph;
  return clamped(graph, tx_add(graph, walker->sides[kind].first, place), walker->sides[kind].extent);
}

typedef struct {
  tx_expr from[4], to[4];
} point;

static point point_at(const walker *walker, tx_expr down, tx_expr across, tx_expr column) {
  const tx_pairing *pairing = walker->pairing;
  return (point){{pairing->batch, pairing->down, pairing->across, pairing->kernel.column},
                 {walker->batch, down, across, column}};
}

static point point_of_lane(const walker *walker, tx_expr lane) {
  return point_at(walker, position_at(walker, TX_OPERAND_DOWN, place_of(walker, TX_OPERAND_DOWN, lane)),
                  position_at(walker, TX_OPERAND_ACROSS, place_of(walker, TX_OPERAND_ACROSS, lane)),
                  walker->pairing->kernel.column);
}

static tx_expr move_to_point(void *state, tx_expr original, tx_expr node) {
  const point *point = state;
  for (int k = 0; k < TX_COUNT(point->from); k++)
    if (original == point->from[k])
      return point->to[k];
  return node;
}

static void use_kernel_at(const walker *walker, point point) {
  tx_emitter *emitter = walker->emitter;
  tx_kernel *kernel = tx_duplicate(emitter->context, emitter->schedule->kernel, 1, sizeof *kernel);
  tx_kernel_rewrite(emitter->graph, kernel, move_to_point, &point);
  emitter->kernel = kernel;
}

// ---- Operands ----

// How the block's threads share out an operand's part of a tile: neighbours take what is adjacent in memory.
// That of a held operand is just a thread's lanes.
typedef struct {
  tx_expr loop, valid;
  tx_expr slice, place;
} share;

static share share_of(const walker *walker, const tx_pair_operand *operand) {
  tx_emitter *emitter = walker->emitter;
  tx_graph *graph = emitter->graph;
  const tx_pairs_params *params = emitter->params;
  if (operand->kind == TX_OPERAND_HELD)
    return (share){.loop = walker->lane,
                   .valid = tx_below(graph, tx_integer(graph, 0), tx_extent(emitter->kernel->column))};
  int length = tx_slice_elements(operand, params), count = length * params->depth;
  tx_expr step = tx_loop_index(emitter, TX_LOOP_STEP, (count + params->threads - 1) / params->threads);
  tx_expr element = tx_add(graph, tx_times(graph, step, params->threads), emitter->thread);
  int inner = operand->along_column ? params->depth : length;
  tx_expr digits[] = {tx_quotient(graph, element, inner), tx_remainder(graph, element, inner)};
  return (share){step, tx_below(graph, element, tx_integer(graph, count)), digits[operand->along_column],
                 digits[!operand->along_column]};
}

static const char *register_of(const walker *walker, const tx_pair_operand *operand, tx_expr loop) {
  const char *subscript = tx_loop_of(loop) == TX_LOOP_STEP ? "step" : tx_loop_of(loop) ? "lane" : "0";
  return tx_format(walker->emitter->context, "%s[%s]",
                   walker->names[operand - walker->pairing->operands.items], subscript);
}

static const char *in_tile(const walker *walker, const tx_pair_operand *operand, tx_expr slice,
                           tx_expr place) {
  tx_emitter *emitter = walker->emitter;
  const char *field = tx_format(emitter->context, "tile[%s].%s", tx_text(emitter, slice),
                                walker->names[operand - walker->pairing->operands.items]);
  return operand->kind == TX_OPERAND_COMMON
             ? field
             : tx_format(emitter->context, "%s[%s]", field, tx_text(emitter, place));
}

// Operands that are shared out alike share a loop. Returns the end of the run that starts at `first`.
static const tx_pair_operand *open_share(const walker *walker, const tx_pair_operand *first, share *shared) {
  const tx_pair_operand *end = first,
                        *last = walker->pairing->operands.items + walker->pairing->operands.count;
  while (end < last && end->kind == first->kind &&
         (end->kind >= TX_OPERAND_COMMON || end->along_column == first->along_column))
    end++;
  *shared = share_of(walker, first);
  tx_open_loop(walker->emitter, shared->loop);
  tx_open_if(walker->emitter, shared->valid);
  return end;
}

static point point_of_share(const walker *walker, tx_operand_kind kind, const share *share, tx_expr first) {
  tx_graph *graph = walker->emitter->graph;
  if (kind == TX_OPERAND_HELD)
    return point_of_lane(walker, share->loop);
  tx_expr position = kind == TX_OPERAND_COMMON ? share->place : position_at(walker, kind, share->place);
  return point_at(
      walker, position, position,
      clamped(graph, tx_add(graph, first, share->slice), tx_extent(walker->pairing->kernel.column)));
}

typedef enum { HOLD, FETCH, PUBLISH } move;

// HOLD and FETCH compute operands into registers: the held ones, or those of the tile that starts at column
// `first`. PUBLISH takes the latter on to shared memory.
static void move_operands(const walker *walker, move move, tx_expr first) {
  tx_emitter *emitter = walker->emitter;
  const tx_pair_operand *operand = walker->pairing->operands.items,
                        *last = operand + walker->pairing->operands.count;
  while (operand < last) {
    if ((operand->kind == TX_OPERAND_HELD) != (move == HOLD)) {
      operand++;
      continue;
    }
    share share;
    for (const tx_pair_operand *end = open_share(walker, operand, &share); operand < end; operand++) {
      const char *own = register_of(walker, operand, share.loop);
      if (move == PUBLISH) {
        TX_LINE(emitter, "%s = %s;", in_tile(walker, operand, share.slice, share.place), own);
        continue;
      }
      point point = point_of_share(walker, operand->kind, &share, first);
      tx_expr value =
          tx_substitute(emitter->graph, operand->value, point.from, point.to, TX_COUNT(point.from));
      TX_LINE(emitter, "%s = %s;", own, tx_text(emitter, value));
    }
    tx_close(emitter);
    tx_close(emitter);
  }
}

static void declare_operands(walker *walker) {
  tx_emitter *emitter = walker->emitter;
  const tx_pairing *pairing = walker->pairing;
  int padding = tx_slice_bytes(pairing, emitter->params);
  walker->names = TX_NEW_ARRAY(emitter->context, const char *, pairing->operands.count);
  tx_write_open(&emitter->writer, "struct alignas(16) Slice");
  for (int k = 0; k < pairing->operands.count; k++) {
    const tx_pair_operand *operand = &pairing->operands.items[k];
    int count = tx_slice_elements(operand, emitter->params);
    walker->names[k] = tx_users_name(emitter, operand->name, count ? "tiled" : "own");
    padding -= count * tx_type_bytes(operand->value->type);
    if (count)
      TX_LINE(emitter, count > 1 ? "%s %s[%d];" : "%s %s;", tx_cuda_type(operand->value->type),
              walker->names[k], count);
  }
  if (padding > 0)
    TX_LINE(emitter, "char padding[%d];", padding);
  tx_write_close(&emitter->writer, ";");
  TX_LINE(emitter, "Slice *const tile = %s;",
          tx_shared_array(emitter, "Slice", (size_t)tx_slice_bytes(pairing, emitter->params),
                          ((const tx_pairs_params *)emitter->params)->depth));
  for (int k = 0; k < pairing->operands.count; k++) {
    const tx_pair_operand *operand = &pairing->operands.items[k];
    TX_LINE(emitter, "%s %s[%d] = {};", tx_cuda_type(operand->value->type), walker->names[k],
            (int)share_of(walker, operand).loop->range.high + 1);
  }
}

// The CUDA compiler turns these reads into vectors, once it has unrolled the loops.
static void name_operands(const walker *walker, tx_expr step, tx_expr slice) {
  tx_emitter *emitter = walker->emitter;
  TX_EACH (operand, walker->pairing->operands) {
    tx_open(emitter, NULL);
    if (tx_loop_of(step))
      tx_name_as(emitter, step, "step", TX_LOOP_STEP);
    if (tx_loop_of(walker->lane))
      tx_name_as(emitter, walker->lane, "lane", TX_LOOP_LANE);
    const char *text =
        operand->kind == TX_OPERAND_HELD
            ? register_of(walker, operand, walker->lane)
            : in_tile(walker, operand, slice,
                      operand->kind == TX_OPERAND_COMMON ? NULL
                                                         : place_of(walker, operand->kind, walker->lane));
    tx_close(emitter);
    tx_name_as(emitter, operand->variable, text,
               (operand->kind == TX_OPERAND_HELD ? 0 : tx_loop_of(step)) |
                   (operand->kind == TX_OPERAND_COMMON ? 0 : tx_loop_of(walker->lane)));
  }
}

// ---- The walk ----

// The team takes the tile's slices from `from` to `to`, so many at a time.
static void reduce_slices(const walker *walker, const tx_partial *partial, tx_expr start, tx_expr from,
                          tx_expr to, int unroll) {
  tx_emitter *emitter = walker->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr yes = tx_boolean(graph, true), step = tx_loop_index(emitter, TX_LOOP_STEP, unroll);
  tx_expr at = tx_open_range(emitter, "at", tx_add(graph, from, tx_times(graph, walker->member, unroll)), to,
                             (int64_t)((const tx_pairs_params *)emitter->params)->threads_per_row * unroll);
  tx_expr slice = tx_add(graph, at, step);
  name_operands(walker, step, slice);
  tx_reduce_fragments(emitter, partial,
                      &(tx_fragment){.step = step,
                                     .lane = walker->lane,
                                     .row = emitter->kernel->row,
                                     .column = tx_add(graph, start, slice),
                                     .row_valid = yes,
                                     .valid = yes},
                      1);
  tx_close(emitter);
}

static void reduce_tile(const walker *walker, const tx_partial *partial, tx_expr start, tx_expr end) {
  tx_emitter *emitter = walker->emitter;
  tx_graph *graph = emitter->graph;
  int unroll = ((const tx_pairs_params *)emitter->params)->unroll;
  start = tx_define_index(emitter, "start", start);
  tx_expr count =
      tx_define_index(emitter, "count",
                      tx_binary(graph, TX_OP_MIN, tx_subtract(graph, end, start),
                                tx_integer(graph, ((const tx_pairs_params *)emitter->params)->depth)));
  bool is_even = tx_known_divisor(tx_extent(emitter->kernel->column)) % unroll == 0;
  tx_expr whole = is_even ? count : tx_times(graph, tx_quotient(graph, count, unroll), unroll);
  reduce_slices(walker, partial, start, tx_integer(graph, 0), whole, unroll);
  if (!is_even)
    reduce_slices(walker, partial, start, whole, count, 1);
}

// Each round fetches a tile and uses the one before it, so there is one more round than there are tiles.
static void walk_column(const walker *walker, const tx_partial *partial, tx_expr part) {
  tx_emitter *emitter = walker->emitter;
  tx_graph *graph = emitter->graph;
  const tx_pairs_params *params = emitter->params;
  tx_expr begin = tx_integer(graph, 0), end = tx_extent(emitter->kernel->column);
  if (params->split > 1) {
    tx_expr length =
        tx_times(graph, tx_quotient_up(graph, end, (int64_t)params->split * params->unroll), params->unroll);
    begin =
        tx_define_index(emitter, "begin", tx_binary(graph, TX_OP_MIN, tx_multiply(graph, part, length), end));
    end = tx_define_index(emitter, "end", tx_binary(graph, TX_OP_MIN, tx_add(graph, begin, length), end));
  }
  tx_expr next = tx_open_range(emitter, "next", begin, tx_plus(graph, end, params->depth), params->depth);
  tx_open_if(emitter, tx_below(graph, next, end));
  move_operands(walker, FETCH, next);
  tx_close(emitter);
  tx_open_if(emitter, tx_below(graph, begin, next));
  reduce_tile(walker, partial, tx_plus(graph, next, -params->depth), end);
  tx_close(emitter);
  TX_LINE(emitter, "__syncthreads();");
  move_operands(walker, PUBLISH, next);
  TX_LINE(emitter, "__syncthreads();");
  tx_close(emitter);
}

// A run across is one vector, if the grid's width keeps it whole.
static void store_results(const walker *walker, const tx_partial *partial) {
  tx_emitter *emitter = walker->emitter;
  tx_graph *graph = emitter->graph;
  const side *down = &walker->sides[TX_OPERAND_DOWN], *across = &walker->sides[TX_OPERAND_ACROSS];
  int vector = tx_known_divisor(across->extent) % across->run == 0 ? across->run : 1;
  tx_fragment fragment = {.step = tx_loop_index(emitter, TX_LOOP_STEP, down->each * across->each / vector),
                          .lane = tx_loop_index(emitter, TX_LOOP_LANE, vector),
                          .row = emitter->kernel->row,
                          .column = tx_integer(graph, 0)};
  tx_expr own = tx_times(graph, fragment.step, vector), place = place_of(walker, TX_OPERAND_DOWN, own);
  tx_expr vectors = tx_quotient(graph, across->extent, vector);
  tx_expr nth =
      tx_quotient(graph, tx_add(graph, across->first, place_of(walker, TX_OPERAND_ACROSS, own)), vector);
  fragment.row_valid = fragment.valid = tx_and(
      graph, tx_below(graph, tx_add(graph, down->first, place), down->extent), tx_below(graph, nth, vectors));
  use_kernel_at(walker,
                point_at(walker, position_at(walker, TX_OPERAND_DOWN, place),
                         tx_add(graph, tx_times(graph, clamped(graph, nth, vectors), vector), fragment.lane),
                         fragment.column));
  const char *holder = !partial->per_lane ? partial->total
                                          : tx_format(emitter->context, "%s[%s * %d + %s]", partial->total,
                                                      tx_loop_of(fragment.step) ? "step" : "0", vector,
                                                      tx_loop_of(fragment.lane) ? "lane" : "0");
  tx_bind_results(emitter, partial, holder, tx_loop_of(fragment.step) | tx_loop_of(fragment.lane));
  tx_open_if(emitter, tx_below(graph, walker->member, tx_integer(graph, 1)));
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
                           tx_integer(graph, params->tile_rows / params->tall),
                           tx_integer(graph, params->tile_columns / params->vector)},
               3, threads);
  walker walker = {.emitter = emitter,
                   .pairing = pairing,
                   .batch = tx_define_index(emitter, "batch", tiles[0]),
                   .member = tx_define_index(emitter, "member", threads[0]),
                   .lane = tx_loop_index(emitter, TX_LOOP_LANE, params->tall * params->vector)};
  walker.sides[TX_OPERAND_DOWN] =
      side_of(emitter, pairing->down, params->tile_rows, params->tall, tiles[1], threads[1], "down");
  walker.sides[TX_OPERAND_ACROSS] =
      side_of(emitter, pairing->across, params->tile_columns, params->vector, tiles[2], threads[2], "across");
  use_kernel_at(&walker, point_of_lane(&walker, walker.lane));

  declare_operands(&walker);
  move_operands(&walker, HOLD, NULL);
  tx_partial partial = tx_declare_partial(emitter, 0);
  tx_declare_total(emitter, &partial, params->tall * params->vector);
  walk_column(&walker, &partial, part);

  const char *slots = tx_shared_array(emitter, partial.total_type, partial.total_size,
                                      params->threads_per_row > 1 ? params->threads : 0);
  if (params->threads_per_row > 1)
    TX_LINE(emitter, "merge_down<%d, %d>(%s, %s);", params->threads_per_row,
            params->threads / params->threads_per_row, partial.total, slots);
  if (params->split > 1)
    tx_merge_split(emitter, &partial, params->threads_per_row, group, part, groups->range.high, slots);
  store_results(&walker, &partial);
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
