// Prepares products for the tensor cores. An operand that is not already a view of a tensor of the right type
// (ir/plan/product.h) is repacked by a map, which also takes on any element-wise work on it. So one
// kernel serves every layout, alignment and spelling. An f32 operand is split (passes/gemm/precision.h).
// Where that map would cost more, the product's kernel converts the operand as it loads it.
#include "passes/gemm/prepare.h"
#include "ir/affine.h"
#include "passes/conv/convolution.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/chosen.h"
#include "passes/gemm/convert.h"
#include "passes/gemm/decode.h"
#include "passes/gemm/pad.h"
#include "passes/gemm/precision.h"
#include "passes/gemm/scales.h"
#include "passes/gemm/slide.h"
#include "passes/gemm/symmetry.h"
#include "passes/passes.h"
#include "passes/schedule/few_rows.h"

enum {
  FEWEST_ROWS = TX_FEW_ROWS + 1,
  SHORTEST_SUM = 16,
  LEAST_WORK = 1 << 17,
  // With one row `gemv` keeps up with the memory, and with less work its fusions count for more.
  FEWEST_QUANTISED_ROWS = 2,
  LEAST_QUANTISED_WORK = 1 << 22,
  LEAST_SPLIT_WORK = 1 << 21,
  HARMLESS_ELEMENTS = 1 << 30,
  MOST_GROWTH = 32
};

// What gathering rows in its loads adds to a product's time; an estimate, mostly for the lack of multicast.
static const double GATHERING_FACTOR = 1.15;

// How far short of the peaks a copy falls, and tiles of 64 columns; roughly, from convolutions on an H200.
static const double PACKING_FACTOR = 1.3, NARROW_FACTOR = 2, NARROW_SPLIT_FACTOR = 1.3;

// KEEPS_ORDER is laid out as the product that it follows. KEEPS_PADDING copies the tensor with its longest
// summed dimension innermost; SLIDING does that to the image behind a window; FLAT gives every index its own
// element. The two CHOSEN are the first two, for the tensor from which data chooses. CONVERTED needs no copy,
// and DECODED one that stays quantised.
typedef enum {
  AS_IT_IS,
  KEEPS_ORDER,
  KEEPS_PADDING,
  SLIDING,
  FLAT,
  CHOSEN,
  CHOSEN_FROM_COPY,
  CONVERTED,
  DECODED,
  LAYOUTS
} packing;

typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  tx_map *paddable; // the stages that get a pitch once they are an operand (passes/gemm/pad.h)
  tx_map *copies;   // the gathers that are made only if a product takes them as they are
  tx_map *masked;   // the sums that may be used only in part (passes/gemm/symmetry.h)
  const tx_operand_sources *sources;
  const tx_stage *sum;
  tx_gemm_operands factors;
  tx_expr block_scale; // or NULL
  bool has_few_rows;   // too few for the tensor cores, unless it is quantised
  tx_dtype type;
  int parts;
  unsigned taps;                         // of a convolution, as bits
  double packing_time, multiplying_time; // of the cheapest product
  bool converts;                         // likewise
  const tx_decoding *decoding;           // likewise
} preparer;

typedef struct {
  tx_expr reads[TX_PRECISION_PARTS]; // NULL if it cannot have this layout
  double time;
  bool is_converted;    // then the first of `reads` is its whole value,
  tx_stages recomputed; // which has taken in these maps
  const tx_decoding *decoding;
} operand;

static bool is_byte(tx_dtype type) { return tx_type_bytes(type) == 1; }

static bool needs_range_of_f32(const preparer *preparer) {
  const tx_gemm_operand *sides = preparer->factors.sides;
  return (sides[0].keeps_range || sides[1].keeps_range) && tx_type_bytes(sides[0].type) <= 2 &&
         tx_type_bytes(sides[1].type) <= 2;
}

// A type that holds both operands. Sums of bytes are taken in 32 bits.
static bool choose_type(preparer *preparer) {
  tx_dtype a = preparer->factors.sides[0].type, b = preparer->factors.sides[1].type;
  preparer->parts = 1;
  preparer->type = a;
  if (!tx_is_float(preparer->sum->type))
    return a == b && (a == TX_I8 || a == TX_U8) &&
           tx_most_points(preparer->sum, tx_reduced_indices(preparer->sum)) *
                   (a == TX_I8 ? 128 * 128 : 255 * 255) <=
               INT32_MAX;
  if (preparer->sum->type == TX_F64) {
    preparer->type = TX_F64;
    return tx_tensor_core_for(&preparer->variant->target, TX_F64);
  }
  if (needs_range_of_f32(preparer)) {
    preparer->type = TX_F32;
    return true;
  }
  if (a == b &&
      (tx_tensor_core_of(&preparer->variant->target)->takes_fp8 ? tx_is_narrow_float(a) : tx_is_half(a)))
    return true;
  if ((tx_is_half(a) || is_byte(a)) && (tx_is_half(b) || is_byte(b)) && (is_byte(a) || is_byte(b))) {
    preparer->type = tx_is_half(a) ? a : tx_is_half(b) ? b : TX_BF16;
    return true;
  }
  preparer->type = preparer->variant->tf32 ? TX_F32 : TX_BF16;
  preparer->parts = preparer->variant->tf32 ? 1 : TX_PRECISION_PARTS;
  return true;
}

// The operands of a ragged sum are transposed, which not all types can be.
static bool choose_ragged_type(preparer *preparer) {
  if (!preparer->sum->length || tx_can_transpose(preparer->type))
    return true;
  preparer->parts = preparer->type == TX_F32 ? TX_PRECISION_PARTS : 1;
  preparer->type = TX_BF16;
  return tx_is_float(preparer->sum->type);
}

// A parameter of 16 bits that the tensor cores can take with no copy.
static bool is_plain_matrix(const preparer *preparer, tx_expr read) {
  if (read->op != TX_OP_READ || read->stage->kind != TX_STAGE_PARAMETER ||
      read->stage->type != preparer->type || !tx_is_half(preparer->type) || preparer->parts > 1 ||
      preparer->variant->unaligned)
    return false;
  int last = read->count - 1;
  return read->operands[last]->op == TX_OP_INDEX && tx_stays_inside(preparer->graph, read) &&
         tx_is_multiple(read->stage->shape[last], TX_TMA_STRIDE_BYTES / 2);
}

// With nearly its most rows, `gemv` cannot keep up with the memory: on an H200, eight take a large matrix up
// to 1.4 times as long as wgmma does.
static bool outruns_gemv(const preparer *preparer, double rows) {
  enum { FEWEST_ELEMENTS = 1 << 23 };
  const tx_gemm_operand *sides = preparer->factors.sides;
  const tx_stage *sum = preparer->sum;
  int matrix = tx_most_points(sum, sides[1].indices) > tx_most_points(sum, sides[0].indices);
  return rows >= TX_FEW_ROWS - 1 && tx_tensor_core_of(&preparer->variant->target) == &tx_wgmma &&
         sum->depth == sum->rank + 1 && !(sides[0].indices & sides[1].indices & tx_output_indices(sum)) &&
         sides[matrix].indices >> (sum->rank - 1) & 1 && is_plain_matrix(preparer, sides[matrix].value) &&
         tx_is_at_least(preparer->graph, tx_stage_points(sum) / rows, FEWEST_ELEMENTS);
}

static bool is_large_enough(const preparer *preparer) {
  const tx_stage *sum = preparer->sum;
  unsigned a = preparer->factors.sides[0].indices, b = preparer->factors.sides[1].indices,
           k = tx_reduced_indices(sum);
  double narrower = TX_MIN(tx_most_points(sum, a & ~b & ~k), tx_most_points(sum, b & ~a & ~k));
  for (int index = sum->rank; index < sum->depth && !sum->length; index++)
    if (tx_extent(sum->domain[index])->range.low < 1)
      return false;
  if (preparer->has_few_rows)
    return narrower >= FEWEST_QUANTISED_ROWS && narrower < FEWEST_ROWS &&
           tx_is_at_least(preparer->graph, tx_stage_points(sum), LEAST_QUANTISED_WORK);
  bool gains_little = preparer->parts > 1 || preparer->type == TX_F64; // too little to waste most of a tile
  return (narrower >= (gains_little ? TX_FEWEST_SPLIT_ROWS : FEWEST_ROWS) ||
          outruns_gemv(preparer, narrower)) &&
         tx_most_points(sum, k) >= SHORTEST_SUM &&
         tx_is_at_least(preparer->graph, tx_stage_points(sum), gains_little ? LEAST_SPLIT_WORK : LEAST_WORK);
}

// Stores `value` over these indices, and reads it back at these subscripts.
static operand pack(const preparer *preparer, tx_expr value, const tx_expr *indices,
                    const tx_expr *subscripts, int rank) {
  tx_graph *graph = preparer->graph;
  tx_expr parts[TX_PRECISION_PARTS] = {
      value->type == tx_compute_type(preparer->type) ? value : tx_convert(graph, value, preparer->type)};
  if (preparer->parts > 1)
    tx_split_precision(graph, value->type == TX_F32 ? value : tx_convert(graph, value, TX_F32),
                       preparer->parts, parts);
  operand packed = {.time = tx_launch_time(graph)};
  for (int part = 0; part < preparer->parts; part++) {
    tx_stage *stage =
        tx_placed_like(tx_stage_map(graph, preparer->type, indices, rank, parts[part]), preparer->sum);
    stage->name = "packed";
    stage->realigns = preparer->variant->unaligned;
    packed.reads[part] = tx_read(graph, stage, subscripts);
    packed.time += tx_memory_time(2 * tx_stage_size(stage));
  }
  return packed;
}

static tx_expr padded_index(const preparer *preparer, tx_expr extent) {
  return tx_fresh_index(preparer->graph,
                        tx_integer(preparer->graph, tx_padded_length(extent->range.high, preparer->type)));
}

// The longest dimension that is summed over, or in a ragged sum the longest that is not; or -1. A tap cannot
// be K in the image, so it is of no use in the filter.
static int find_inner_dimension(const preparer *preparer, tx_expr read) {
  const tx_stage *sum = preparer->sum;
  int inner = -1;
  for (int k = 0; read->op == TX_OP_READ && k < read->count; k++)
    if (read->operands[k]->op == TX_OP_INDEX && tx_varies_by_term(sum, read->operands[k]) == !sum->length &&
        !(read->operands[k]->indices & preparer->taps) &&
        (inner < 0 || read->operands[k]->range.high >= read->operands[inner]->range.high))
      inner = k;
  return inner;
}

static operand pack_keeping_padding(const preparer *preparer, tx_expr read) {
  tx_graph *graph = preparer->graph;
  int inner = find_inner_dimension(preparer, read);
  if (inner < 0)
    return (operand){0};
  tx_expr indices[TX_MAX_RANK], subscripts[TX_MAX_RANK], source[TX_MAX_RANK];
  for (int k = 0; k < read->count; k++) {
    int place = k == inner ? read->count - 1 : k - (k > inner);
    source[k] = indices[place] = k == inner ? padded_index(preparer, read->stage->shape[k])
                                            : tx_fresh_index(graph, read->stage->shape[k]);
    subscripts[place] = read->operands[k];
  }
  return pack(preparer, tx_read(graph, read->stage, source), indices, subscripts, read->count);
}

// Whether it reads a product with each of the value's indices for a dimension, and sums only over its
// batches.
static bool sums_over_batches(const preparer *preparer, tx_expr read, tx_expr value) {
  for (int k = 0; k < read->count; k++)
    if (read->operands[k]->op != TX_OP_INDEX ||
        (k >= read->count - 2 && tx_varies_by_term(preparer->sum, read->operands[k])))
      return false;
  return read->indices == value->indices && __builtin_popcount(read->indices) == read->count &&
         tx_follows_a_product(preparer->graph, read->stage);
}

// The product's kernel stores this copy. With a batch innermost, each of its elements would go to another
// line.
static operand pack_keeping_order(const preparer *preparer, tx_expr value) {
  tx_exprs reads = tx_find_nodes(preparer->graph, value, TX_OP_READ);
  TX_EACH (read, reads)
    if (!preparer->sum->length && sums_over_batches(preparer, *read, value))
      return pack(preparer, value, (*read)->operands, (*read)->operands, (*read)->count);
  return (operand){0};
}

// A sliding window is copied once for each of its taps, which for a long filter would fill the GPU.
static bool is_too_large_flat(const preparer *preparer, const tx_gemm_operand *factor) {
  double elements = tx_most_points(preparer->sum, factor->indices | tx_reduced_indices(preparer->sum)),
         touched = (double)tx_stage_elements(preparer->sum);
  tx_stages inputs = tx_stage_inputs(preparer->graph, preparer->sum);
  TX_EACH (input, inputs)
    touched += (double)tx_stage_elements(*input);
  return elements * preparer->parts > TX_MAX(HARMLESS_ELEMENTS, MOST_GROWTH * touched);
}

// Where a factor depends on the rows only through their group, that group; otherwise NULL.
static tx_expr group_of(tx_graph *graph, const tx_gemm_operand *factor) {
  tx_exprs groups = tx_find_nodes(graph, factor->value, TX_OP_GROUPED);
  return groups.count > 0 && groups.items[0]->indices & ~factor->indices ? groups.items[0] : NULL;
}

// The padding is read from beyond a map of the operand, so that it is zero and fails no range check.
static operand pack_flat(const preparer *preparer, const tx_gemm_operand *factor) {
  tx_graph *graph = preparer->graph;
  const tx_stage *sum = preparer->sum;
  tx_expr outer[TX_MAX_DOMAIN + 1], indices[TX_MAX_DOMAIN + 1], point[TX_MAX_DOMAIN];
  const tx_expr *inner = sum->domain + sum->rank;
  tx_expr group = outer[0] = group_of(graph, factor);
  int rank = group != NULL, count = sum->depth - sum->rank;
  rank += tx_pick_indices(sum, factor->indices & tx_output_indices(sum), outer + rank);
  if (rank >= TX_MAX_RANK || sum->length || is_too_large_flat(preparer, factor))
    return (operand){0};
  for (int k = 0; k < rank; k++)
    indices[k] = group && k == 0 ? tx_fresh_index(graph, tx_integer(graph, group->range.high + 1)) : outer[k];
  tx_expr value = tx_substitute(graph, factor->value, outer, indices, rank);
  indices[rank] = tx_fresh_index(graph, tx_count_terms(graph, sum));
  tx_spread(graph, inner, count, indices[rank], point);
  tx_stage *whole = tx_stage_map(graph, factor->value->type, indices, rank + 1,
                                 tx_substitute(graph, value, inner, point + sum->rank, count));
  indices[rank] = padded_index(preparer, tx_extent(indices[rank]));
  outer[rank] = tx_position(graph, inner, count);
  return pack(preparer, tx_expand_read(graph, tx_read(graph, tx_placed_like(whole, sum), indices)), indices,
              outer, rank + 1);
}

static double copying_time(const preparer *preparer, const tx_stage *copy) {
  return tx_launch_time(preparer->graph) + tx_memory_time(2 * tx_stage_size(copy));
}

// Gives the time of making a stage that would otherwise not be stored.
static double prepare_to_load(const preparer *preparer, tx_stage *stage) {
  if (tx_map_get(preparer->paddable, stage))
    tx_pad_rows(stage);
  return tx_map_get(preparer->copies, stage) ? copying_time(preparer, stage) : 0;
}

static operand take_as_it_is(const preparer *preparer, tx_expr read) {
  if (read->op != TX_OP_READ || read->stage->type != preparer->type || preparer->parts > 1 ||
      preparer->variant->unaligned)
    return (operand){0};
  return (operand){.reads = {read}, .time = prepare_to_load(preparer, read->stage)};
}

// The maps that it has taken in count only if it is chosen.
static void hold_back_maps(tx_graph *graph, int recomputed, operand *operand) {
  while (graph->recomputed.count > recomputed)
    TX_PUSH(graph->context, operand->recomputed, graph->recomputed.items[--graph->recomputed.count]);
}

static operand convert_on_load(const preparer *preparer, tx_expr factor) {
  tx_graph *graph = preparer->graph;
  if (preparer->variant->unaligned || tx_tensor_core_of(&preparer->variant->target) != &tx_wgmma)
    return (operand){0};
  int recomputed = graph->recomputed.count;
  tx_expr value =
      tx_as_converted(graph, preparer->sources, factor, (tx_operand_format){preparer->type, preparer->parts});
  operand converted = {.reads = {value}, .is_converted = true};
  hold_back_maps(graph, recomputed, &converted);
  if (value && value->op == TX_OP_READ)
    converted.time = prepare_to_load(preparer, value->stage);
  return converted;
}

static operand decode_on_load(const preparer *preparer, const tx_gemm_operand *factor, tx_expr chosen) {
  tx_graph *graph = preparer->graph;
  if (tx_tensor_core_of(&preparer->variant->target) != &tx_wgmma || !tx_is_half(preparer->type) ||
      preparer->parts > 1 || preparer->taps)
    return (operand){0};
  int recomputed = graph->recomputed.count;
  tx_decoding *decoding = TX_NEW(graph->context, tx_decoding);
  const tx_gemm_operand *sides = preparer->factors.sides;
  tx_gemm_operand own = *factor;
  own.value = chosen ? chosen : own.value;
  tx_expr value = tx_shuffle_operand(graph, preparer->sources, preparer->sum, own,
                                     sides[factor == sides].indices, preparer->type, decoding);
  operand decoded = {.reads = {value}, .is_converted = true, .decoding = decoding};
  hold_back_maps(graph, recomputed, &decoded);
  return decoded;
}

// Even a map that could be loaded as it is must be made by each run, if it dequantises.
static double unpacking_time(const preparer *preparer, const tx_gemm_operand *factor) {
  return tx_launch_time(preparer->graph) +
         tx_memory_time(2 * tx_most_points(preparer->sum, factor->indices) * tx_type_bytes(preparer->type));
}

static void lay_out(const preparer *preparer, const tx_gemm_operand *factor, operand layouts[LAYOUTS]) {
  layouts[AS_IT_IS] = take_as_it_is(preparer, factor->value);
  layouts[KEEPS_ORDER] = pack_keeping_order(preparer, factor->value);
  layouts[KEEPS_PADDING] = pack_keeping_padding(preparer, factor->value);
  tx_expr sliding = tx_as_sliding_read(preparer->graph, preparer->sum, factor->value, preparer->taps);
  if (sliding)
    layouts[SLIDING] = pack_keeping_padding(preparer, sliding);
  layouts[FLAT] = pack_flat(preparer, factor);
  layouts[CONVERTED] = convert_on_load(preparer, factor->value);
  tx_expr converted = layouts[CONVERTED].reads[0];
  if (converted && layouts[AS_IT_IS].reads[0] && !tx_mentions(preparer->graph, converted, factor->value))
    layouts[AS_IT_IS].time = copying_time(preparer, factor->value->stage); // it need not be stored
  tx_expr chosen = tx_as_chosen_read(preparer->graph, preparer->sum, factor->value);
  if (chosen) {
    layouts[CHOSEN] = take_as_it_is(preparer, chosen);
    layouts[CHOSEN_FROM_COPY] = pack_keeping_padding(preparer, chosen);
  }
  layouts[DECODED] = decode_on_load(preparer, factor, chosen);
  for (int layout = 0; layout < DECODED && layouts[DECODED].reads[0]; layout++)
    layouts[layout].time = TX_MAX(layouts[layout].time, unpacking_time(preparer, factor));
}

static tx_expr whole_value(const preparer *preparer, const operand *operand) {
  return tx_join_parts(preparer->graph, operand->reads, operand->is_converted ? 1 : preparer->parts);
}

static tx_expr product_of(const preparer *preparer, const operand *a, const operand *b) {
  tx_graph *graph = preparer->graph;
  tx_dtype type = preparer->sum->body->type;
  if (!tx_is_float(type))
    return tx_multiply(graph, tx_convert(graph, a->reads[0], type), tx_convert(graph, b->reads[0], type));
  if (a->is_converted || b->is_converted)
    return tx_multiply(graph, whole_value(preparer, a), whole_value(preparer, b));
  tx_expr total = NULL;
  for (int order = preparer->parts - 1; order >= 0; order--) {
    total = total ? tx_multiply(graph, total, tx_real(graph, type, 1.0 / 256)) : NULL;
    for (int part = 0; part <= order; part++) {
      tx_expr term = tx_multiply(graph, a->reads[part], b->reads[order - part]);
      total = total ? tx_add(graph, total, term) : term;
    }
  }
  return preparer->block_scale ? tx_multiply(graph, total, preparer->block_scale) : total;
}

static tx_expr under_guard(const preparer *preparer, tx_expr term) {
  tx_expr guard = tx_guard_of(preparer->sum);
  return guard ? tx_select(preparer->graph, guard, term, tx_zero(preparer->graph, term->type)) : term;
}

// Where no tile runs along the output's last axis, each element is a write of its own.
static double scattering_time(const tx_stage *sum, const tx_product_form *form) {
  enum { BYTES_OF_A_WRITE = 48 }; // that it takes as long as, on an H200
  return tx_is_tiled(form, form->outputs - 1)
             ? 0
             : tx_memory_time((double)tx_stage_elements(sum) * BYTES_OF_A_WRITE);
}

static void note_layouts(preparer *preparer, const operand *a, const operand *b) {
  preparer->converts = a->is_converted || b->is_converted;
  preparer->decoding = a->decoding ? a->decoding : b->decoding;
}

static void mark_as_product(const preparer *preparer, tx_stage *sum) {
  sum->precision_parts = preparer->parts;
  sum->converts_operands = preparer->converts;
  sum->decoding = preparer->decoding;
  sum->scales_blocks = preparer->block_scale;
  sum->operand_type = preparer->type;
}

static bool serves_few_rows(const tx_product_form *form) {
  return tx_decodes(form) ? tx_axis_size(form, form->rows[0]) >= TX_SHUFFLED_ROWS
                          : form->scales.by_row != NULL;
}

// INFINITY if the tensor cores cannot take these layouts.
static double time_of_product(preparer *preparer, const operand *a, const operand *b) {
  tx_stage trial = *preparer->sum;
  trial.body = under_guard(preparer, product_of(preparer, a, b));
  note_layouts(preparer, a, b);
  mark_as_product(preparer, &trial);
  tx_product_form form;
  if ((a->decoding && b->decoding) || !tx_form_of_product(preparer->graph, &trial, &form) ||
      (preparer->has_few_rows && !serves_few_rows(&form)))
    return INFINITY;
  double work = tx_stage_points(preparer->sum) * tx_live_share(preparer->sum) *
                tx_tensor_weight(preparer->type) * tx_count_partial_products(&form);
  return tx_tensor_time(work / tx_product_fill(&form)) * (tx_gathers(&form) ? GATHERING_FACTOR : 1) *
             tx_converting_factor(preparer->graph, preparer->sources, preparer->sum, &form) +
         scattering_time(preparer->sum, &form);
}

// NULL if no layouts serve. Those that are not chosen are left to be pruned.
static tx_expr cheapest_product(preparer *preparer) {
  tx_graph *graph = preparer->graph;
  operand operands[2][LAYOUTS] = {0};
  const operand *best[2] = {0};
  tx_convolution convolution;
  preparer->taps = tx_find_convolution(graph, preparer->sum, false, &convolution) ? convolution.taps : 0;
  for (int side = 0; side < 2; side++)
    lay_out(preparer, &preparer->factors.sides[side], operands[side]);
  double least = INFINITY;
  for (const operand *a = operands[0]; a < operands[0] + LAYOUTS; a++)
    for (const operand *b = operands[1]; b < operands[1] + LAYOUTS; b++) {
      if (!a->reads[0] || !b->reads[0] || a->time + b->time >= least)
        continue;
      double time = a->time + b->time + time_of_product(preparer, a, b);
      if (time < least) {
        least = time;
        best[0] = a;
        best[1] = b;
      }
    }
  if (!best[0])
    return NULL;
  preparer->packing_time = best[0]->time + best[1]->time;
  preparer->multiplying_time = least - preparer->packing_time;
  note_layouts(preparer, best[0], best[1]);
  for (int side = 0; side < 2; side++)
    TX_EACH (map, best[side]->recomputed)
      TX_PUSH(graph->context, graph->recomputed, *map);
  return under_guard(preparer, product_of(preparer, best[0], best[1]));
}

static bool recognise(preparer *preparer, const tx_stage *sum) {
  preparer->sum = sum;
  return sum && tx_find_gemm_operands(preparer->graph, sum, &preparer->factors) && choose_type(preparer) &&
         choose_ragged_type(preparer) && is_large_enough(preparer);
}

// Laying out the operands may give them a pitch, so it is first seen whether that can be of any use.
static bool recognise_few_rows(preparer *preparer, const tx_stage *sum) {
  preparer->has_few_rows = true;
  if (!recognise(preparer, sum))
    return false;
  const tx_gemm_operand *sides = preparer->factors.sides;
  for (const tx_gemm_operand *side = sides; side < sides + 2; side++)
    if (decode_on_load(preparer, side, tx_as_chosen_read(preparer->graph, sum, side->value)).reads[0])
      return true;
  return preparer->block_scale;
}

static bool recognise_block_scales(preparer *preparer, const tx_stage *sum) {
  tx_stage *bare = tx_duplicate(preparer->graph->context, sum, 1, sizeof *sum);
  const tx_tensor_core *family = tx_tensor_core_of(&preparer->variant->target);
  preparer->block_scale =
      family && family->takes_fp8 ? tx_take_block_scale(preparer->graph, sum, &bare->body) : NULL;
  bool is_scaled = preparer->block_scale && (recognise(preparer, bare) || recognise_few_rows(preparer, bare));
  preparer->sum = sum;
  return is_scaled;
}

bool tx_scales_blocks(tx_graph *graph, const tx_variant *variant, const tx_stage *sum) {
  int recomputed = graph->recomputed.count;
  bool scales = recognise_block_scales(&(preparer){.graph = graph, .variant = variant}, sum);
  graph->recomputed.count = recomputed;
  return scales;
}

bool tx_suits_tensor_cores(tx_graph *graph, const tx_variant *variant, const tx_stage *sum) {
  int recomputed = graph->recomputed.count;
  bool suits = tx_scales_blocks(graph, variant, sum) ||
               recognise(&(preparer){.graph = graph, .variant = variant}, sum);
  graph->recomputed.count = recomputed;
  return suits;
}

double tx_time_on_tensor_cores(tx_graph *graph, const tx_variant *variant, const tx_stage *sum) {
  int recomputed = graph->recomputed.count;
  preparer trial = {graph, variant, .paddable = &(tx_map){0}, .copies = &(tx_map){0},
                    .sources = TX_NEW(graph->context, tx_operand_sources)};
  bool suits = tx_tensor_core_of(&variant->target) && recognise(&trial, sum) && cheapest_product(&trial);
  graph->recomputed.count = recomputed;
  double factor = trial.parts > 1 ? NARROW_SPLIT_FACTOR : NARROW_FACTOR;
  return suits ? PACKING_FACTOR * trial.packing_time + factor * trial.multiplying_time : INFINITY;
}

static bool takes_a_triangle(const preparer *preparer) {
  double work = tx_stage_points(preparer->sum) * tx_tensor_weight(preparer->type) *
                tx_count_products_of_parts(preparer->parts, preparer->parts);
  return !tx_map_get(preparer->masked, preparer->sum) && !tx_guard_of(preparer->sum) &&
         tx_gains_from_symmetry(preparer->graph, preparer->sum, &preparer->factors, tx_tensor_time(work));
}

static bool prepare_with_block_scales(preparer preparer, tx_stage *sum) {
  tx_graph *graph = preparer.graph;
  int recomputed = graph->recomputed.count;
  tx_expr body = NULL;
  if (recognise_block_scales(&preparer, sum)) {
    preparer.block_scale = tx_with_wide_scales(graph, preparer.block_scale);
    body = cheapest_product(&preparer);
  }
  if (!body) {
    graph->recomputed.count = recomputed;
    return false;
  }
  sum->body = body;
  mark_as_product(&preparer, sum);
  return true;
}

// With a scale, groups or symmetry, the product is a stage of its own, and the sum becomes a map of that.
static void prepare(preparer *preparer, tx_stage *sum) {
  tx_graph *graph = preparer->graph;
  tx_expr grouped[TX_MAX_DOMAIN];
  if (sum->is_direct || prepare_with_block_scales(*preparer, sum) ||
      (!recognise(preparer, sum) && !recognise(preparer, tx_split_groups(graph, sum, grouped)) &&
       !recognise_few_rows(preparer, sum)))
    return;
  const tx_stage *model = preparer->sum;
  tx_expr body = cheapest_product(preparer), scale = preparer->factors.scale;
  if (!body)
    return;
  bool is_mirrored = takes_a_triangle(preparer);
  if (model == sum && !scale && !is_mirrored) {
    sum->body = body;
    mark_as_product(preparer, sum);
    return;
  }
  tx_stage *product = tx_sum_beside(graph, model, body);
  mark_as_product(preparer, product);
  product->guarded_share = model->guarded_share;
  tx_expr value = is_mirrored ? tx_mirror_triangle(graph, product, &preparer->factors)
                              : tx_read(graph, product, model->domain);
  value = scale ? tx_multiply(graph, value, scale) : value;
  if (sum->length) // with no terms, even an infinite scale gives 0
    value = tx_select(graph, tx_below(graph, tx_integer(graph, 0), sum->length), value,
                      tx_zero(graph, value->type));
  tx_become_map(graph, sum,
                model == sum ? value : tx_substitute(graph, value, model->domain, grouped, model->rank));
}

void tx_prepare_products(tx_graph *graph, const tx_variant *variant) {
  if (!tx_tensor_core_of(&variant->target))
    return;
  const tx_usage *usage = tx_find_uses(graph);
  tx_map paddable = {0}, copies = {0}, masked = {0};
  tx_operand_sources sources = {0};
  TX_EACH (stage, graph->stages) {
    tx_note_operand_source(graph, &sources, *stage, &usage[(*stage)->id]);
    if (tx_may_pad(*stage, &usage[(*stage)->id]))
      tx_map_put(graph->context, &paddable, *stage, *stage);
    if (tx_gathers_for_products(graph, *stage, &usage[(*stage)->id]))
      tx_map_put(graph->context, &copies, *stage, *stage);
    if (tx_is_plain_sum(*stage) && tx_is_masked(graph, *stage, usage))
      tx_map_put(graph->context, &masked, *stage, *stage);
  }
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    prepare(&(preparer){graph, variant, .paddable = &paddable, .copies = &copies, .masked = &masked,
                        .sources = &sources},
            *stage);
    tx_put_stage(graph, *stage);
  }
}
