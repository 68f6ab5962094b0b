// Finds vectors by the algebra of offsets. An offset splits into a base that no lane changes and a part that
// only the lane does. If the base is aligned, the lanes' elements lie in a few aligned chunks: one for a
// plain run, a reversed one or `k // 2`; two for a stencil's neighbour or a stride of two.
#include "codegen/fragment.h"
#include "ir/affine.h"

enum { WORD_BYTES = 4, MOST_BYTES = 64, MOST_INTERLEAVED = 8, SHORTEST_RUN = 12 };

typedef struct {
  tx_graph *graph;
  tx_stage *stage;
  tx_expr base, moving;
  int lanes;
  int64_t places[TX_MOST_LANES]; // the values of `moving`
  tx_expr wanted_by_all, wanted_by_lane;
  bool may_overread, clipped;
} spread;

static bool split_offset(spread *spread, tx_expr offset, tx_expr lane) {
  tx_graph *graph = spread->graph;
  tx_affine sum = tx_affine_of(offset), moving = {.constant = sum.constant};
  for (int k = 0; k < sum.count; k++)
    if (tx_mentions(graph, sum.terms[k].atom, lane))
      moving.terms[moving.count++] = sum.terms[k];
  spread->moving = tx_affine_expr(graph, &moving);
  spread->base = tx_subtract(graph, offset, spread->moving);
  spread->lanes = (int)lane->range.high + 1;
  for (int k = 0; k < spread->lanes; k++) {
    tx_expr place = tx_substitute(graph, spread->moving, &lane, (tx_expr[]){tx_integer(graph, k)}, 1);
    if (!tx_is_constant(place) || place->value.integer < -INT64_MAX / 8 ||
        place->value.integer > INT64_MAX / 8)
      return false;
    spread->places[k] = place->value.integer;
  }
  return moving.count > 0;
}

static void split_condition(spread *spread, tx_expr condition, tx_expr lane) {
  for (; condition->op == TX_OP_AND; condition = condition->operands[0])
    split_condition(spread, condition->operands[1], lane);
  tx_expr *part =
      tx_mentions(spread->graph, condition, lane) ? &spread->wanted_by_lane : &spread->wanted_by_all;
  *part = tx_and(spread->graph, condition, *part);
}

// The distinct values of place // width, in rising order.
static int list_chunks(const spread *spread, int width, int64_t *chunks) {
  int count = 0;
  for (int64_t last = INT64_MIN;; last = chunks[count++]) {
    int64_t next = INT64_MAX;
    for (int k = 0; k < spread->lanes; k++) {
      int64_t chunk = tx_floor_divide(TX_I64, spread->places[k], width);
      next = chunk > last ? TX_MIN(next, chunk) : next;
    }
    if (next == INT64_MAX)
      return count;
    chunks[count] = next;
  }
}

// A chunk that has elements which no lane wants might reach outside the tensor.
static tx_expr load_chunk(spread *spread, tx_expr offset, int width, bool all_wanted) {
  tx_graph *graph = spread->graph;
  tx_expr size = tx_stored_elements(graph, spread->stage), wanted = spread->wanted_by_all,
          limit = tx_integer(graph, 0);
  bool is_safe = all_wanted || spread->may_overread;
  if (!is_safe && (!tx_is_multiple(offset, width) || !tx_is_multiple(size, width)))
    limit = size;
  else if (!is_safe)
    wanted = tx_and(graph, wanted, tx_within(graph, offset, size));
  spread->clipped |= !tx_equals(limit, 0);
  return tx_load(graph, spread->stage, offset, wanted, width, limit);
}

static tx_expr load_aligned(spread *spread, int width) {
  tx_graph *graph = spread->graph;
  int64_t chunks[TX_MOST_LANES], distinct[TX_MOST_LANES];
  int count = list_chunks(spread, width, chunks), elements = list_chunks(spread, 1, distinct);
  if (!tx_is_multiple(spread->base, width) || width > elements || count * width > 2 * elements)
    return NULL;
  bool all_wanted = count * width == elements && tx_equals(spread->wanted_by_lane, 1);
  tx_expr value = NULL;
  for (int k = count - 1; k >= 0; k--) {
    tx_expr chunk = load_chunk(spread, tx_plus(graph, spread->base, chunks[k] * width), width, all_wanted);
    tx_expr element = tx_element(graph, chunk, tx_remainder(graph, spread->moving, width));
    value =
        value ? tx_select(graph, tx_below(graph, spread->moving, tx_integer(graph, (chunks[k] + 1) * width)),
                          element, value)
              : element;
  }
  return value;
}

// A plain run that may start anywhere is put together from the two vectors that it straddles.
static tx_expr load_shifted(spread *spread) {
  tx_graph *graph = spread->graph;
  int bytes = spread->lanes * tx_type_bytes(spread->stage->type);
  for (int k = 1; k < spread->lanes; k++)
    if (spread->places[k] != spread->places[0] + k)
      return NULL;
  if (spread->lanes < 4 || bytes > TX_VECTOR_BYTES || (spread->lanes & (spread->lanes - 1)))
    return NULL;
  tx_expr run = load_chunk(spread, tx_plus(graph, spread->base, spread->places[0]), spread->lanes, false);
  return tx_element(graph, run, tx_plus(graph, spread->moving, -spread->places[0]));
}

// One of a few runs whose elements alternate is taken from a vector that holds them all. That pays where the
// others are wanted too, as a gemv's inputs are.
static tx_expr load_interleaved(spread *spread) {
  tx_graph *graph = spread->graph;
  int64_t stride = spread->places[1] - spread->places[0];
  for (int k = 2; k < spread->lanes; k++)
    if (spread->places[k] != spread->places[k - 1] + stride)
      return NULL;
  if (stride < 2 || stride > MOST_INTERLEAVED || spread->places[0] < 0 || spread->places[0] >= stride)
    return NULL;
  int width = (int)stride * spread->lanes;
  if (width * tx_type_bytes(spread->stage->type) % TX_VECTOR_BYTES != 0 ||
      !tx_is_multiple(spread->base, width) ||
      !tx_is_multiple(tx_stored_elements(graph, spread->stage), stride) ||
      !tx_equals(spread->wanted_by_lane, 1))
    return NULL;
  return tx_element(graph, load_chunk(spread, spread->base, width, true), spread->moving);
}

tx_expr tx_vectorize_load(tx_emitter *emitter, tx_expr load, tx_expr valid, const tx_fragment *fragment,
                          bool may_overread) {
  tx_expr lane = fragment->lane;
  tx_graph *graph = emitter->graph;
  spread spread = {.graph = graph,
                   .stage = load->stage,
                   .may_overread = may_overread,
                   .wanted_by_all = tx_boolean(graph, true),
                   .wanted_by_lane = tx_boolean(graph, true)};
  if (tx_stage_elements(load->stage) == 0) // its size, as a limit, would mean that there is none
    return NULL;
  if (tx_is_constant(lane) || lane->range.high >= TX_MOST_LANES || emitter->plan->variant.unaligned ||
      !split_offset(&spread, load->operands[0], lane))
    return NULL;
  split_condition(&spread, tx_and(graph, valid, load->operands[1]), lane);
  int bytes = tx_type_bytes(load->stage->type);
  tx_expr value = fragment->interleaves ? load_interleaved(&spread) : NULL;
  for (int width = TX_MIN(TX_MOST_LANES, MOST_BYTES / bytes);
       !value && width > 1 && width * bytes >= WORD_BYTES; width /= 2)
    value = load_aligned(&spread, width);
  value = value ? value : load_shifted(&spread);
  if (!value)
    return NULL;
  // A clipped load that is not wanted need not give zeros.
  tx_expr gate = spread.clipped ? load->operands[1] : spread.wanted_by_lane;
  return tx_select(graph, gate, value, tx_zero(graph, load->type));
}

tx_map tx_find_runs(tx_emitter *emitter, const tx_kernel *kernel) {
  tx_graph *graph = emitter->graph;
  tx_map lengths = {0}, stages = {0}; // the former by the load at the start of a run
  tx_exprs nodes = emitter->plan->variant.unaligned ? (tx_exprs){0} : tx_kernel_nodes(graph, kernel);
  TX_EACH (node, nodes) {
    if ((*node)->op != TX_OP_LOAD)
      continue;
    tx_stage *stage = (*node)->stage;
    tx_expr offset = (*node)->operands[0], zero = tx_integer(graph, 0);
    int64_t within = tx_affine_of(offset).constant;
    tx_expr start = tx_plus(graph, offset, within < 0 ? 0 : -within);
    if (within < 0 || !(start->contents & TX_HAS_INDEX) ||
        tx_known_divisor(start) < TX_MAX(within + 1, SHORTEST_RUN))
      continue;
    tx_expr first = tx_load(graph, stage, start, tx_boolean(graph, true), 1, zero);
    tx_set_bits(emitter->context, &lengths, first, tx_bits_at(&lengths, first) + 1);
    if (tx_bits_at(&lengths, first) == SHORTEST_RUN)
      tx_map_put(emitter->context, &stages, stage, stage);
  }
  return stages;
}

tx_expr tx_vector_store_offset(tx_emitter *emitter, const tx_kernel_store *store, tx_expr lane) {
  tx_graph *graph = emitter->graph;
  int64_t lanes = lane->range.high + 1, stride = lanes > 1 ? tx_stride_along(graph, store->offset, lane) : 0;
  if ((stride != 1 && stride != -1) || emitter->plan->variant.unaligned ||
      lanes * tx_type_bytes(store->stage->type) < WORD_BYTES || tx_merges_writes(store->stage) ||
      tx_mentions(graph, store->wanted, lane))
    return NULL;
  tx_expr first = tx_subtract(graph, store->offset,
                              stride > 0 ? lane : tx_subtract(graph, tx_integer(graph, lanes - 1), lane));
  return tx_is_multiple(first, lanes) ? first : NULL;
}
