// An operand is quantised if all that changes from one term to the next passes through one value of 8 bits or
// fewer, its level, and only weights decide that. The data in the rest are then its coefficients. So it does
// not matter how a checkpoint packs its bits, nor what is done with a level.
#include "passes/gemm/decode.h"
#include "passes/cost.h"
#include "passes/graph/prepack.h"
#include <string.h>

enum {
  MOST_MAPS = 8, // one within another
  MOST_NODES = 400,
  MOST_INSTRUCTIONS = 16,       // for an element
  LARGEST_IN_16_BITS = 256,     // of the integers that are all exact
  LARGEST_IN_32_BITS = 1 << 24, // likewise
  LINE_BYTES = 128
};

typedef struct {
  tx_graph *graph;
  const tx_stage *sum;
  tx_dtype type;
  tx_expr value, level;
  tx_exprs coefficients;
  tx_decoding *decoding;
  // What picks a matrix: indices, and the rows' group if they have one. The row comes next, and then K.
  tx_exprs axes;
  int matrix_axes;
  tx_expr choice, chosen; // NULL; or a subscript with data, and the index that stands for it
} decoder;

static bool is_fp8(tx_dtype type) { return tx_is_float(type) && tx_type_bytes(type) == 1; }

static bool is_within(tx_interval range, int64_t largest) {
  return range.low >= -largest && range.high <= largest;
}

static bool is_same_in_groups(const decoder *d, tx_expr value, int group) {
  return tx_is_constant_in_runs(d->graph, value, d->sum->domain[d->sum->depth - 1], group);
}

static bool is_coarse(const decoder *d, tx_expr value) {
  return is_same_in_groups(d, value, TX_SMALLEST_GROUP);
}

// ---- The level

// The 8-bit float type that a value has been rounded to, or else its own.
static tx_dtype type_of_level(tx_expr node) {
  if (node->op == TX_OP_READ && node->stage->kind == TX_STAGE_PARAMETER && is_fp8(node->stage->type))
    return node->stage->type;
  return node->op == TX_OP_CONVERT && is_fp8(node->target) ? node->target : node->type;
}

// 0 if it has more than 8.
static int count_bits(tx_expr node) {
  if (tx_is_float(node->type))
    return is_fp8(type_of_level(node)) ? 8 : 0;
  int64_t span = is_within(node->range, INT16_MAX) ? node->range.high - node->range.low : INT16_MAX;
  return span < 16 ? 4 : span < 256 ? 8 : 0;
}

// Of those with the fewest bits, the one that leaves the least to do.
static tx_expr find_level(const decoder *d) {
  tx_graph *graph = d->graph;
  tx_expr best = NULL;
  tx_exprs nodes = tx_nodes(graph, &d->value, 1);
  TX_EACH (node, nodes)
    if ((*node)->contents & TX_HAS_DATA && count_bits(*node) &&
        (!best || count_bits(*node) <= count_bits(best)) && !is_coarse(d, *node) &&
        is_coarse(d, tx_substitute(graph, d->value, node, (tx_expr[]){tx_variable(graph, (*node)->type)}, 1)))
      best = *node;
  return best;
}

// Floats are looked into only until there is a level, and integers to the end, since they may have fewer bits
// than their type.
static tx_expr take_in_map(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const decoder *d = state;
  bool is_wanted = node->op == TX_OP_READ && node->stage->kind == TX_STAGE_MAP && !node->stage->must_store &&
                   !(d->level && tx_is_float(node->type)) && !is_coarse(d, node);
  return is_wanted ? tx_expand_read(d->graph, node) : node;
}

static bool take_in_maps(decoder *d) {
  d->level = find_level(d);
  for (int maps = 0; maps < MOST_MAPS; maps++) {
    tx_expr larger = tx_expand(d->graph, d->value, take_in_map, d, 1, MOST_NODES);
    if (larger == d->value)
      break;
    d->value = larger;
    d->level = find_level(d);
  }
  return d->level && !(d->value->contents & TX_HAS_CHECK);
}

// As it is stored, from 0 on.
static tx_expr stored_level(const decoder *d) {
  tx_graph *graph = d->graph;
  if (tx_is_float(d->level->type))
    return d->level;
  return tx_convert(graph, tx_plus(graph, tx_convert(graph, d->level, TX_I64), -d->level->range.low), TX_U8);
}

static tx_expr plus_constant(tx_graph *graph, tx_expr level, int64_t constant) {
  tx_expr wide = tx_convert(graph, level, TX_I32);
  return constant ? tx_add(graph, wide, tx_constant(graph, TX_I32, (tx_scalar){.integer = constant})) : wide;
}

// ---- Affine levels

// As an i64, if it is evidently a small whole number; or NULL.
static tx_expr as_whole_number(tx_graph *graph, tx_expr value) {
  if (!tx_is_float(value->type))
    return is_within(value->range, LARGEST_IN_16_BITS) ? tx_convert(graph, value, TX_I64) : NULL;
  if (tx_is_constant(value) && fabs(value->value.real) <= LARGEST_IN_16_BITS &&
      value->value.real == rint(value->value.real))
    return tx_integer(graph, (int64_t)value->value.real);
  bool keeps_it = value->op == TX_OP_CONVERT && tx_is_float(value->target) && !is_fp8(value->target);
  return keeps_it ? as_whole_number(graph, value->operands[0]) : NULL;
}

static bool holds_level_plus(tx_dtype type, tx_expr offset) {
  tx_interval range = {offset->range.low, offset->range.high + 15}, room = tx_type_interval(type);
  return !is_fp8(type) && is_within(range, LARGEST_IN_16_BITS / 2) && range.low >= room.low &&
         range.high <= room.high;
}

// What a value is more than the stored level, if that is a small whole number; or NULL.
static tx_expr offset_of(const decoder *d, tx_expr value) {
  tx_graph *graph = d->graph;
  tx_expr offset = NULL;
  if (value == d->level)
    offset = tx_integer(graph, value->range.low);
  else if (value->op == TX_OP_CONVERT)
    offset = offset_of(d, value->operands[0]);
  else if (value->op == TX_OP_ADD || value->op == TX_OP_SUBTRACT) {
    int side = value->op == TX_OP_ADD && is_coarse(d, value->operands[0]);
    tx_expr other = value->operands[1 - side], inner = offset_of(d, value->operands[side]),
            step = is_coarse(d, other) ? as_whole_number(graph, other) : NULL;
    offset = inner && step ? tx_binary(graph, value->op, inner, step) : NULL;
  }
  return offset && holds_level_plus(value->op == TX_OP_CONVERT ? value->target : value->type, offset) ? offset
                                                                                                      : NULL;
}

static bool is_exact_in(tx_dtype type, tx_expr value) {
  if (!tx_is_float(value->type))
    return is_within(value->range, LARGEST_IN_16_BITS);
  if (value->op == TX_OP_READ && value->stage->kind == TX_STAGE_MAP) // which need not be rounded
    return is_exact_in(type, value->stage->body);
  if (value->op == TX_OP_READ)
    return value->stage->kind == TX_STAGE_PARAMETER &&
           (value->stage->type == type || is_fp8(value->stage->type));
  return value->op == TX_OP_CONVERT &&
         (value->target == type || (value->target == TX_F32 && is_exact_in(type, value->operands[0])));
}

// If the node is `op` with a coefficient, gives that and leaves the other operand in its place.
static tx_expr take_coefficient(const decoder *d, tx_expr *node, tx_op op) {
  for (int side = 0; side < 2 && (*node)->op == op && (*node)->type == TX_F32; side++) {
    tx_expr coefficient = (*node)->operands[side];
    if (is_coarse(d, coefficient) && is_exact_in(d->type, coefficient)) {
      *node = (*node)->operands[1 - side];
      return coefficient;
    }
  }
  return NULL;
}

static bool find_affine_coefficients(decoder *d) {
  tx_graph *graph = d->graph;
  tx_expr rest =
      d->value->op == TX_OP_CONVERT && d->value->target == d->type ? d->value->operands[0] : d->value;
  bool must_round = rest != d->value;
  tx_expr bias = take_coefficient(d, &rest, TX_OP_ADD), scale = take_coefficient(d, &rest, TX_OP_MULTIPLY),
          offset = scale && count_bits(d->level) == 4 ? offset_of(d, rest) : NULL;
  if (!offset)
    return false;
  offset = tx_plus(graph, offset, -tx_magic_number(d->type));
  *d->decoding = (tx_decoding){
      .is_affine = true, .has_offset = !tx_is_constant(offset), .has_bias = bias, .must_round = must_round};
  TX_PUSH(graph->context, d->coefficients, scale);
  if (d->decoding->has_offset)
    TX_PUSH(graph->context, d->coefficients, offset);
  else
    d->decoding->offset = (int)offset->value.integer;
  if (bias)
    TX_PUSH(graph->context, d->coefficients, bias);
  return true;
}

static tx_expr affine_value(const decoder *d, tx_expr level, const tx_expr *coefficients) {
  tx_graph *graph = d->graph;
  const tx_decoding *decoding = d->decoding;
  tx_expr raised = tx_convert(graph, plus_constant(graph, level, tx_magic_number(d->type)), TX_F32),
          sum = tx_add(graph, raised,
                       decoding->has_offset ? coefficients[1] : tx_real(graph, TX_F32, decoding->offset));
  if (!decoding->has_bias)
    return tx_multiply(graph, sum, coefficients[0]);
  return tx_apply(graph, TX_OP_FMA,
                  (tx_expr[]){sum, coefficients[0], coefficients[decoding->coefficients - 1]});
}

// ---- Any others

// What the level looks up stays where it is, so it must be read with all its digits.
static bool can_compute(tx_expr node) {
  return node->op != TX_OP_READ || node->stage->kind == TX_STAGE_PARAMETER || node->stage->table ||
         !tx_is_narrow_float(node->stage->type);
}

static bool can_store(tx_expr coefficient) {
  return tx_is_float(coefficient->type) ? coefficient->type == TX_F32
                                        : is_within(coefficient->range, LARGEST_IN_32_BITS);
}

static bool find_coefficients(decoder *d) {
  tx_graph *graph = d->graph;
  tx_expr level = tx_variable(graph, d->level->type),
          rest = tx_substitute(graph, d->value, &d->level, &level, 1);
  tx_exprs nodes = tx_nodes(graph, &rest, 1);
  double instructions = 0;
  TX_EACH (node, nodes) {
    if (!tx_mentions(graph, *node, level))
      continue;
    instructions += can_compute(*node) ? tx_node_cost(*node) : INFINITY;
    for (int k = 0; k < (*node)->count; k++) {
      tx_expr part = (*node)->operands[k];
      if (!(part->contents & TX_HAS_DATA) || part->op == TX_OP_GROUPED || tx_mentions(graph, part, level) ||
          tx_is_among(d->coefficients, part))
        continue;
      instructions += can_store(part) ? 0 : INFINITY;
      TX_PUSH(graph->context, d->coefficients, part);
    }
  }
  return instructions <= MOST_INSTRUCTIONS && d->coefficients.count <= TX_MOST_COEFFICIENTS;
}

static tx_expr general_value(const decoder *d, tx_expr level, const tx_expr *coefficients) {
  tx_graph *graph = d->graph;
  tx_expr from[1 + TX_MOST_COEFFICIENTS] = {d->level}, to[1 + TX_MOST_COEFFICIENTS] = {level};
  if (!tx_is_float(level->type))
    to[0] = tx_convert(graph, plus_constant(graph, level, d->level->range.low), d->level->type);
  for (int k = 0; k < d->coefficients.count; k++) {
    from[1 + k] = d->coefficients.items[k];
    to[1 + k] =
        from[1 + k]->type == TX_F32 ? coefficients[k] : tx_convert(graph, coefficients[k], from[1 + k]->type);
  }
  return tx_substitute(graph, d->value, from, to, 1 + d->coefficients.count);
}

// ---- Shuffling

static tx_expr extent_of_axis(tx_graph *graph, tx_expr axis) {
  return axis->op == TX_OP_INDEX ? tx_extent(axis) : tx_integer(graph, axis->range.high + 1);
}

// If data chooses the matrix that is read, an index takes its place, so that all are shuffled.
static void take_choice(decoder *d, unsigned other) {
  tx_expr read = d->value;
  for (int k = 0; read->op == TX_OP_READ && k < read->count; k++) {
    tx_expr choice = read->operands[k];
    if (!(choice->contents & TX_HAS_DATA) || choice->contents & TX_HAS_CHECK ||
        tx_varies_by_term(d->sum, choice))
      continue;
    tx_expr subscripts[TX_MAX_RANK];
    memcpy(subscripts, read->operands, (size_t)read->count * sizeof(tx_expr));
    subscripts[k] = tx_fresh_index(d->graph, read->stage->shape[k]);
    tx_expr rest = tx_read(d->graph, read->stage, subscripts);
    if (rest->contents & TX_HAS_CHECK ||
        !(rest->indices & tx_output_indices(d->sum) & ~other & ~choice->indices))
      continue;
    d->value = rest;
    d->choice = choice;
    d->chosen = subscripts[k];
    return;
  }
}

// The row is the innermost index that the other operand lacks.
static bool find_axes(decoder *d, unsigned own, unsigned other) {
  tx_graph *graph = d->graph;
  const tx_stage *sum = d->sum;
  unsigned outputs = own & d->value->indices & tx_output_indices(sum),
           rows = outputs & ~other & ~(d->choice ? d->choice->indices : 0);
  if (!rows)
    return false;
  int row = 31 - __builtin_clz(rows);
  if (d->chosen)
    TX_PUSH(graph->context, d->axes, d->chosen);
  else
    d->axes = tx_find_nodes(graph, d->value, TX_OP_GROUPED);
  for (int k = 0; k < sum->rank; k++)
    if (outputs >> k & 1 && k != row)
      TX_PUSH(graph->context, d->axes, sum->domain[k]);
  d->matrix_axes = d->axes.count;
  TX_PUSH(graph->context, d->axes, sum->domain[row]);
  for (int k = sum->rank; k < sum->depth; k++)
    TX_PUSH(graph->context, d->axes, sum->domain[k]);
  TX_EACH (axis, d->axes)
    if (!tx_is_constant(extent_of_axis(graph, *axis)) || (*axis)->range.high < (*axis)->range.low)
      return false;
  return d->axes.count <= TX_MAX_DOMAIN && !sum->length && !tx_guard_of(sum) &&
         tx_extent(sum->domain[sum->depth - 1])->value.integer % TX_SMALLEST_GROUP == 0;
}

static const tx_expr *list_extents(const decoder *d) {
  tx_expr *extents = TX_NEW_ARRAY(d->graph->context, tx_expr, d->axes.count);
  for (int k = 0; k < d->axes.count; k++)
    extents[k] = extent_of_axis(d->graph, d->axes.items[k]);
  return extents;
}

// That of the sum's term.
static tx_place own_place(const decoder *d) {
  const tx_expr *axes = d->axes.items, *extents = list_extents(d);
  int row = d->matrix_axes;
  return (tx_place){tx_flatten(d->graph, axes, extents, row), axes[row],
                    tx_flatten(d->graph, axes + row + 1, extents + row + 1, d->axes.count - row - 1)};
}

static tx_expr at_place(const decoder *d, tx_expr value, tx_place place) {
  const tx_expr *extents = list_extents(d);
  tx_expr point[TX_MAX_DOMAIN];
  int row = d->matrix_axes;
  tx_unflatten(d->graph, place.matrix, extents, row, point);
  point[row] = place.row;
  tx_unflatten(d->graph, place.deep, extents + row + 1, d->axes.count - row - 1, point + row + 1);
  return tx_substitute(d->graph, value, d->axes.items, point, d->axes.count);
}

static void make_indices(const decoder *d, int64_t lines, tx_dtype type, tx_expr indices[4]) {
  tx_graph *graph = d->graph;
  const tx_expr *extents = list_extents(d);
  indices[0] = tx_fresh_index(graph, tx_product(graph, extents, d->matrix_axes));
  indices[1] = tx_fresh_index(graph, tx_quotient_up(graph, extents[d->matrix_axes], TX_SHUFFLED_ROWS));
  indices[2] = tx_fresh_index(graph, tx_integer(graph, lines));
  indices[3] = tx_fresh_index(graph, tx_integer(graph, LINE_BYTES / tx_type_bytes(type)));
}

static tx_stage *store_shuffled(const decoder *d, tx_dtype type, const tx_expr *indices, tx_expr value,
                                const char *name) {
  tx_stage *stage = tx_placed_like(tx_stage_map(d->graph, type, indices, 4, value), d->sum);
  stage->name = name;
  stage->is_shuffled = stage->realigns = true;
  return stage;
}

static tx_stage *shuffle_levels(const decoder *d) {
  tx_graph *graph = d->graph;
  tx_dtype type = tx_is_float(d->level->type) ? type_of_level(d->level) : TX_U8;
  tx_expr depth = tx_count_terms(graph, d->sum), indices[4];
  int64_t padded = tx_divide_up(depth->value.integer, TX_SHUFFLED_DEPTH) * TX_SHUFFLED_DEPTH;
  make_indices(d, tx_count_level_lines(d->decoding, padded), type, indices);
  tx_place place = tx_place_of_level(graph, d->decoding, indices);
  tx_expr byte = at_place(d, stored_level(d), place);
  if (d->decoding->bits == 4) {
    place.row = tx_plus(graph, place.row, 8);
    tx_expr four = tx_constant(graph, TX_U8, (tx_scalar){.integer = 4});
    byte = tx_binary(graph, TX_OP_OR, byte,
                     tx_binary(graph, TX_OP_SHIFT_LEFT, at_place(d, stored_level(d), place), four));
  }
  byte = tx_select(graph, tx_below(graph, place.deep, depth), byte, tx_zero(graph, byte->type));
  return store_shuffled(d, type, indices, byte, "levels");
}

static tx_dtype type_of_coefficients(const decoder *d) {
  TX_EACH (coefficient, d->coefficients)
    if (!d->decoding->is_affine && !is_exact_in(d->type, *coefficient))
      return TX_F32;
  return d->type;
}

static tx_stage *shuffle_coefficients(const decoder *d) {
  tx_graph *graph = d->graph;
  tx_dtype type = type_of_coefficients(d);
  tx_expr indices[4], number, value = NULL;
  make_indices(d, tx_count_coefficient_lines(d->decoding, type, tx_count_terms(graph, d->sum)->value.integer),
               type, indices);
  tx_place place = tx_place_of_coefficient(graph, d->decoding, indices, &number);
  for (int k = 0; k < d->coefficients.count; k++) {
    tx_expr own = at_place(d, tx_convert(graph, d->coefficients.items[k], TX_F32), place);
    value = value ? tx_select(graph, tx_below(graph, number, tx_integer(graph, k)), value, own) : own;
  }
  return store_shuffled(d, type, indices, value, "coefficients");
}

static int find_group(const decoder *d) {
  int group = TX_LARGEST_GROUP;
  while (tx_extent(d->sum->domain[d->sum->depth - 1])->value.integer % group != 0)
    group /= 2;
  TX_EACH (coefficient, d->coefficients)
    while (!is_same_in_groups(d, *coefficient, group))
      group /= 2;
  return group;
}

// Outside the matrices all coefficients are zero, and so is an affine value.
static tx_expr as_chosen(const decoder *d, tx_expr value) {
  if (!d->choice)
    return value;
  tx_graph *graph = d->graph;
  value = tx_substitute(graph, value, &d->chosen, &d->choice, 1);
  return d->decoding->is_affine ? value
                                : tx_select(graph, tx_within(graph, d->choice, tx_extent(d->chosen)), value,
                                            tx_zero(graph, TX_F32));
}

tx_expr tx_shuffle_operand(tx_graph *graph, const tx_operand_sources *sources, const tx_stage *sum,
                           tx_gemm_operand operand, unsigned other, tx_dtype type, tx_decoding *decoding) {
  decoder d = {graph, sum, type, operand.value, .decoding = decoding};
  take_choice(&d, other);
  if (!find_axes(&d, operand.indices, other) || !take_in_maps(&d) ||
      (!find_affine_coefficients(&d) && !find_coefficients(&d)))
    return NULL;
  decoding->bits = count_bits(d.level);
  decoding->coefficients = d.coefficients.count;
  decoding->group = find_group(&d);
  tx_stage *levels = shuffle_levels(&d);
  if (tx_needs_of(graph, &sources->needs, tx_stage_nodes(graph, levels)) != TX_NEEDS_WEIGHTS)
    return NULL;
  tx_stage *table = d.coefficients.count > 0 ? shuffle_coefficients(&d) : NULL;
  tx_expr level = tx_level_at(graph, decoding, levels, own_place(&d)),
          coefficients[TX_MOST_COEFFICIENTS] = {0};
  for (int k = 0; k < d.coefficients.count; k++)
    coefficients[k] = tx_coefficient_at(graph, decoding, table, own_place(&d), k);
  tx_expr value = (decoding->is_affine ? affine_value : general_value)(&d, level, coefficients);
  return tx_convert(graph, as_chosen(&d, value->type == TX_F32 ? value : tx_convert(graph, value, TX_F32)),
                    type);
}
