#include "passes/conv/boxes.h"
#include "ir/plan/product.h"
#include "passes/conv/convolution.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/gemm/slide.h"

enum {
  BOX = TX_SWIZZLE_COLUMNS,
  MOST_SIDES = TX_TMA_RANK - 2, // a view also has the channels, and all that is in no box
  FEWEST_STEPS = 8,             // of a part
  LONGEST_TILE = 256,
  LARGEST_TILE = 128 * 256
};

typedef struct {
  tx_graph *graph;
  const tx_stage *sum;
  tx_expr reads[2];
  unsigned open; // the summed indices beyond whose ends both operands are zero
  int sides[TX_MAX_DOMAIN], best[TX_MAX_DOMAIN]; // of a box, along each summed index
  int64_t boxes;                                 // with the best
} box_cutter;

// ---- The operands

// The last of a read's dimensions that the sum does not run along, and whose index the other operand lacks.
static int find_channels(const tx_stage *sum, tx_expr read, unsigned other) {
  int found = -1;
  for (int k = 0; k < read->count; k++)
    if (!tx_varies_by_term(sum, read->operands[k]) && read->operands[k]->indices & ~other)
      found = k;
  return found;
}

static tx_expr copy_with_last(tx_graph *graph, const tx_stage *sum, tx_expr read, int last, tx_dtype type) {
  tx_expr indices[TX_MAX_RANK], subscripts[TX_MAX_RANK], source[TX_MAX_RANK];
  for (int k = 0; k < read->count; k++) {
    int place = k == last ? read->count - 1 : k - (k > last);
    source[k] = indices[place] = tx_fresh_index(graph, read->stage->shape[k]);
    subscripts[place] = read->operands[k];
  }
  tx_expr value = tx_read(graph, read->stage, source);
  tx_stage *copy = tx_stage_map(graph, type, indices, read->count,
                                read->stage->type == type ? value : tx_convert(graph, value, type));
  copy->name = "packed";
  copy->must_store = true;
  return tx_read(graph, tx_placed_like(copy, sum), subscripts);
}

// The read of a tensor that has an operand with its channels last; or NULL. A copy leaves out the pixels that
// a stride skips.
static tx_expr lay_out(tx_graph *graph, const tx_stage *sum, const tx_gemm_operand *own, unsigned other,
                       double *time) {
  tx_expr read = own->value;
  if (read->op == TX_OP_READ && find_channels(sum, read, other) == read->count - 1)
    return read;
  tx_expr image = tx_as_sliding_read(graph, sum, read, true);
  if (read->op != TX_OP_READ ||
      (image && 2 * tx_stage_elements(image->stage) < tx_stage_elements(read->stage)))
    read = image;
  int channels = read ? find_channels(sum, read, other) : -1;
  if (channels < 0)
    return NULL;
  read = copy_with_last(graph, sum, read, channels, own->type);
  *time += tx_launch_time(graph) + tx_memory_time(2 * tx_stage_size(read->stage));
  return read;
}

static unsigned find_whole_dimensions(tx_expr read) {
  unsigned whole = 0;
  for (int k = 0; k < read->count; k++)
    if (read->operands[k]->op == TX_OP_INDEX && tx_extent(read->operands[k]) == read->stage->shape[k])
      whole |= read->operands[k]->indices;
  return whole;
}

// ---- The box

// The summed index that boxes run along last. If it is open, the last part may run beyond its end.
static int find_slowest(const box_cutter *cutter) {
  return cutter->open ? __builtin_ctz(cutter->open) : cutter->sum->rank;
}

// Of the boxes that waste least, the first has the longest rows. Beyond a window's last pixel there is data,
// which may be NaN, so only an open index may end within a box.
static void choose_sides(box_cutter *cutter, int index, int points, int sides, int64_t boxes) {
  const tx_stage *sum = cutter->sum;
  if (index < sum->rank) {
    for (int k = sum->rank; points == 1 && boxes < cutter->boxes && k < sum->depth; k++)
      cutter->best[k] = cutter->sides[k];
    cutter->boxes = points == 1 ? TX_MIN(boxes, cutter->boxes) : cutter->boxes;
    return;
  }
  int64_t size = tx_size_along(sum, index);
  for (int side = points; side >= 1; side /= 2) {
    int taken = sides + (side > 1 && index != find_slowest(cutter));
    cutter->sides[index] = side;
    if (taken < MOST_SIDES && (size % side == 0 || cutter->open >> index & 1))
      choose_sides(cutter, index - 1, points / side, taken, boxes * tx_divide_up(size, side));
  }
}

// ---- The parts

// Whatever the filter's layout, the image's taps and then its channels come last, so that a tile has several.
static int order_outputs(const box_cutter *cutter, tx_expr *indices) {
  const tx_stage *sum = cutter->sum;
  unsigned all = tx_output_indices(sum), image = 0, channel = 0;
  for (int k = 0; k < 2; k++) {
    tx_expr read = cutter->reads[k];
    unsigned own = all & read->indices & ~cutter->reads[!k]->indices;
    if (__builtin_popcount(own) > 1) {
      image = own;
      channel = own & read->operands[read->count - 1]->indices;
    }
  }
  int count = tx_pick_indices(sum, all & ~image, indices);
  count += tx_pick_indices(sum, image & ~channel, indices + count);
  return count + tx_pick_indices(sum, channel, indices + count);
}

static tx_stage *sum_by_boxes(const box_cutter *cutter, int parts) {
  tx_graph *graph = cutter->graph;
  const tx_stage *sum = cutter->sum;
  tx_expr indices[TX_MAX_DOMAIN], point[TX_MAX_DOMAIN],
      place[] = {tx_fresh_index(graph, tx_integer(graph, parts)),
                 tx_fresh_index(graph, tx_integer(graph, tx_divide_up(cutter->boxes, parts)))};
  int rank = parts > 1, slowest = find_slowest(cutter);
  indices[0] = place[0];
  rank += order_outputs(cutter, indices + rank);
  indices[rank] = place[1];
  tx_expr box = parts > 1 ? tx_position(graph, place, 2) : place[1];
  for (int k = sum->depth - 1; k >= sum->rank; k--)
    if (k != slowest) {
      int64_t count = tx_divide_up(tx_size_along(sum, k), cutter->best[k]);
      point[k] = tx_times(graph, tx_remainder(graph, box, count), cutter->best[k]);
      box = tx_quotient(graph, box, count);
    }
  point[slowest] = tx_times(graph, box, cutter->best[slowest]);
  int depth = rank + 1;
  for (int k = sum->rank; k < sum->depth; k++)
    if (cutter->best[k] > 1) {
      indices[depth] = tx_fresh_index(graph, tx_integer(graph, cutter->best[k]));
      point[k] = tx_add(graph, point[k], indices[depth++]);
    }
  tx_expr term = tx_substitute(graph, tx_multiply(graph, cutter->reads[0], cutter->reads[1]),
                               sum->domain + sum->rank, point + sum->rank, sum->depth - sum->rank);
  return tx_placed_like(tx_stage_reduce(graph, term->type, TX_COMBINE_SUM, indices, rank, depth, term), sum);
}

// Of the shape that takes least for its loads and its products, as the scheduler will find too.
static double count_tiles(const tx_product_form *form) {
  double batches = 1, least = INFINITY, best = 1;
  for (int axis = 0; axis < form->outputs; axis++)
    batches *= tx_is_tiled(form, axis) ? 1 : (double)tx_axis_size(form, axis);
  for (int rows = BOX; rows <= LONGEST_TILE; rows *= 2)
    for (int columns = BOX; columns <= LONGEST_TILE && rows * columns <= LARGEST_TILE; columns += BOX) {
      double tiles = (double)(tx_divide_up(tx_axis_size(form, form->rows[0]), rows) *
                              tx_divide_up(tx_axis_size(form, form->column), columns)),
             cycles = tiles * (rows + columns + rows * columns / 128.0);
      best = cycles < least ? tiles : best;
      least = TX_MIN(cycles, least);
    }
  return batches * best;
}

// 0 if the tensor cores cannot take the operands as they lie.
static int count_parts(const box_cutter *cutter, const tx_target *target) {
  tx_stage whole = *sum_by_boxes(cutter, 1);
  tx_product_form form;
  whole.precision_parts = 1;
  if (!tx_form_of_product(cutter->graph, &whole, &form))
    return 0;
  double steps = TX_MAX(FEWEST_STEPS * cutter->graph->threshold_scale, 2),
         most = TX_MIN(target->multiprocessors / count_tiles(&form), (double)cutter->boxes / steps);
  int64_t parts = (int64_t)TX_MAX(most, 1);
  while (!cutter->open && cutter->boxes % parts != 0)
    parts--;
  return (int)tx_divide_up(cutter->boxes, tx_divide_up(cutter->boxes, parts));
}

static bool has_suitable_operands(tx_graph *graph, const tx_stage *sum, tx_gemm_operands *operands) {
  const tx_gemm_operand *sides = operands->sides;
  return !tx_guard_of(sum) && sum->rank < TX_MAX_RANK && sum->depth + 2 <= TX_MAX_DOMAIN &&
         tx_is_constant(tx_count_points(graph, sum->domain, sum->depth)) &&
         tx_find_gemm_operands(graph, sum, operands) && !operands->scale && tx_is_half(sides[0].type) &&
         sides[0].type == sides[1].type && !sides[0].keeps_range && !sides[1].keeps_range &&
         !(tx_reduced_indices(sum) & ~(sides[0].indices & sides[1].indices));
}

tx_boxed_sum tx_cut_into_boxes(tx_graph *graph, const tx_variant *variant, const tx_stage *sum) {
  tx_boxed_sum boxed = {0};
  tx_gemm_operands operands;
  box_cutter cutter = {graph, sum, .open = tx_reduced_indices(sum), .boxes = INT64_MAX};
  if (variant->unaligned || !has_suitable_operands(graph, sum, &operands))
    return boxed;
  for (int k = 0; k < 2; k++) {
    cutter.reads[k] =
        lay_out(graph, sum, &operands.sides[k], operands.sides[!k].indices, &boxed.copying_time);
    if (!cutter.reads[k])
      return boxed;
    cutter.open &= find_whole_dimensions(cutter.reads[k]);
  }
  choose_sides(&cutter, sum->depth - 1, BOX, 0, 1);
  boxed.parts = cutter.boxes < INT64_MAX ? count_parts(&cutter, &variant->target) : 0;
  double bytes = (double)tx_stage_elements(sum) * boxed.parts * tx_type_bytes(TX_F32);
  if (boxed.parts == 0 || !tx_has_room_for(graph, bytes))
    return boxed;
  boxed.partial = sum_by_boxes(&cutter, boxed.parts);
  order_outputs(&cutter, boxed.outputs);
  return boxed;
}

tx_stage *tx_join_boxed_sum(tx_graph *graph, const tx_boxed_sum *boxed, const tx_stage *sum) {
  tx_expr domain[TX_MAX_RANK + 1], element[TX_MAX_RANK + 1];
  tx_pick_indices(sum, tx_output_indices(sum), domain);
  domain[sum->rank] = element[0] = tx_fresh_index(graph, tx_integer(graph, boxed->parts));
  for (int k = 0; k < sum->rank; k++)
    element[k + 1] = boxed->outputs[k];
  tx_note_extra(graph, boxed->partial);
  return tx_placed_like(
      boxed->parts > 1
          ? tx_stage_reduce(graph, sum->type, TX_COMBINE_SUM, domain, sum->rank, sum->rank + 1,
                            tx_read(graph, boxed->partial, element))
          : tx_stage_map(graph, sum->type, domain, sum->rank, tx_read(graph, boxed->partial, element + 1)),
      sum);
}
