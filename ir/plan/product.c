#include "ir/plan/product.h"
#include "ir/affine.h"
#include "ir/plan/join.h"

// Axes are numbered clear of all other indices.
enum { AXIS_NUMBER = 300, GROUP_NUMBER = AXIS_NUMBER + TX_MAX_DOMAIN, SMALLEST_TILE = 64 };

// How much fuller tiles must be along outer axes, whose elements are further apart; set by hand.
static const double FULLER = 1.3;

// An access as an offset, but for the subscripts that have data or may be out of range, which stay apart.
typedef struct {
  tx_stage *stage;
  tx_expr offset;
  int padded_count;
  tx_dimension padded[TX_MAX_RANK];
  bool may_gather;
  tx_conversion conversion;
  tx_expr scale; // of the blocks, which goes along with the first side; or NULL
} access;

// Data may be anything, and a coordinate has 32 bits. So a subscript's data is held to where it just leaves
// the extent, whatever the indices add to it.
static tx_expr with_data_bounded(tx_graph *graph, tx_expr subscript, tx_expr extent) {
  tx_affine sum = tx_affine_of(subscript);
  tx_expr data = tx_integer(graph, sum.constant), rest = tx_integer(graph, 0);
  for (int k = 0; k < sum.count; k++) {
    tx_expr *part = sum.terms[k].atom->contents & TX_HAS_DATA ? &data : &rest;
    *part = tx_add(graph, *part, tx_times(graph, sum.terms[k].atom, sum.terms[k].factor));
  }
  if (tx_is_constant(data) || rest->range.low < INT32_MIN || rest->range.high > INT32_MAX)
    return subscript;
  data = tx_binary(graph, TX_OP_MAX, data, tx_integer(graph, -1 - rest->range.high));
  return tx_add(graph, tx_min(graph, data, tx_integer(graph, extent->range.high - rest->range.low)), rest);
}

int64_t tx_chosen_run(tx_graph *graph, tx_expr subscript, tx_expr extent, tx_expr group) {
  tx_affine sum = tx_affine_of(subscript);
  int64_t run = 0;
  for (int k = 0; k < sum.count; k++)
    if (group ? tx_mentions(graph, sum.terms[k].atom, group) : sum.terms[k].atom->contents & TX_HAS_DATA)
      run = tx_common_divisor(run, sum.terms[k].factor);
  if (run <= 1 || !tx_is_constant(extent) || extent->value.integer % run != 0)
    return 1;
  tx_expr place = tx_remainder(graph, subscript, run);
  return place->indices && !(place->contents & TX_HAS_DATA) ? run : 1;
}

// Of a subscript in which a `group` chooses a run, only the run's number stays apart.
static bool split_read(tx_graph *graph, tx_expr read, tx_expr group, access *found) {
  tx_stage *stage = read->stage;
  tx_expr inside[TX_MAX_RANK];
  *found = (access){.stage = stage};
  for (int k = 0; k < stage->rank; k++) {
    inside[k] = read->operands[k];
    if (inside[k]->contents & TX_HAS_CHECK)
      return false;
    if (!(inside[k]->contents & TX_HAS_DATA) && tx_equals(tx_within(graph, inside[k], stage->shape[k]), 1))
      continue;
    tx_expr stride = tx_integer(graph, 1);
    for (int later = k + 1; later < stage->rank; later++)
      stride = tx_multiply(graph, stride, tx_stored_extent(graph, stage, later));
    if (!tx_is_constant(stride))
      return false;
    int64_t run = group ? tx_chosen_run(graph, inside[k], stage->shape[k], group) : 1;
    tx_expr extent = tx_quotient(graph, stage->shape[k], run),
            apart = run > 1 ? tx_quotient(graph, inside[k], run) : inside[k];
    found->padded[found->padded_count++] = (tx_dimension){with_data_bounded(graph, apart, extent), extent,
                                                          stride->value.integer * run, -1, .step = 1};
    inside[k] = run > 1 ? tx_remainder(graph, inside[k], run) : tx_integer(graph, 0);
  }
  found->offset = tx_stored_offset(graph, stage, inside);
  return true;
}

static bool is_padded_along(tx_graph *graph, const access *access, tx_expr index) {
  for (int k = 0; k < access->padded_count; k++)
    if (tx_mentions(graph, access->padded[k].coordinate, index))
      return true;
  return false;
}

static bool uses(tx_graph *graph, const access *access, tx_expr index) {
  return tx_mentions(graph, access->offset, index) || is_padded_along(graph, access, index);
}

// The inner extent may be a bounded size, as that of the tokens in a padded batch is.
static bool runs_on(tx_graph *graph, const access *access, tx_expr outer, tx_expr inner) {
  int64_t stride = tx_stride_along(graph, access->offset, inner);
  if (is_padded_along(graph, access, outer) || is_padded_along(graph, access, inner) ||
      stride == TX_UNEVEN_STRIDE || (!tx_is_constant(tx_extent(inner)) && tx_extent(inner)->range.low < 1))
    return false;
  tx_expr along_outer = tx_times(graph, tx_multiply(graph, outer, tx_extent(inner)), stride);
  return !tx_mentions(graph, tx_subtract(graph, access->offset, along_outer), outer);
}

static bool is_guarded(tx_graph *graph, const tx_product_form *form, tx_expr index) {
  return form->guard && tx_mentions(graph, form->guard, index);
}

// Whether the groups, the length of a ragged sum or the guard depend on an index.
static bool is_irregular(tx_graph *graph, const tx_product_form *form, tx_expr index) {
  return (form->groups.row && tx_mentions(graph, form->groups.row, index)) ||
         (form->length && tx_mentions(graph, form->length, index)) || is_guarded(graph, form, index);
}

// A conversion need not be linear in an axis's indices. `outer` is what the axis was without this one.
static void move_conversions(tx_graph *graph, access sides[2], tx_expr outer, tx_expr index, tx_expr axis) {
  tx_expr from[] = {index, outer}, to[] = {axis, NULL};
  if (outer) {
    to[0] = tx_binary(graph, TX_OP_MODULO, axis, tx_extent(index));
    to[1] = tx_binary(graph, TX_OP_FLOOR_DIVIDE, axis, tx_extent(index));
  }
  for (access *side = sides; side < sides + 2; side++)
    side->conversion.value = tx_substitute(graph, side->conversion.value, from, to, outer ? 2 : 1);
  sides->scale = tx_substitute(graph, sides->scale, from, to, outer ? 2 : 1);
}

// As an access is linear in the indices of one axis, the innermost can stand for them all.
static void merge_indices(tx_graph *graph, const tx_stage *sum, access sides[2], tx_product_form *form) {
  tx_expr stand_ins[TX_MAX_DOMAIN];
  for (int k = 0, last = -1; k < sum->depth; k++) {
    tx_expr index = sum->domain[k], extent = tx_extent(index), outer = NULL;
    stand_ins[k] = tx_integer(graph, 0);
    if (tx_equals(extent, 1)) {
      move_conversions(graph, sides, NULL, index, stand_ins[k]);
      continue;
    }
    if (last >= 0 && (last < sum->rank) == (k < sum->rank) && !is_irregular(graph, form, sum->domain[last]) &&
        !is_irregular(graph, form, index) && runs_on(graph, &sides[0], sum->domain[last], index) &&
        runs_on(graph, &sides[1], sum->domain[last], index)) {
      outer = form->axes[--form->count];
      extent = tx_multiply(graph, tx_extent(outer), extent);
      stand_ins[last] = stand_ins[k];
    }
    stand_ins[k] = form->axes[form->count] = tx_index(graph, AXIS_NUMBER + form->count, extent);
    move_conversions(graph, sides, outer, index, stand_ins[k]);
    form->count++;
    form->outputs = k < sum->rank ? form->count : form->outputs;
    last = k;
  }
  form->groups.row = tx_substitute(graph, form->groups.row, sum->domain, stand_ins, sum->depth);
  form->length = tx_substitute(graph, form->length, sum->domain, stand_ins, sum->depth);
  form->guard = tx_substitute(graph, form->guard, sum->domain, stand_ins, sum->depth);
  for (access *side = sides; side < sides + 2; side++) {
    side->offset = tx_substitute(graph, side->offset, sum->domain, stand_ins, sum->depth);
    for (int k = 0; k < side->padded_count; k++)
      side->padded[k].coordinate =
          tx_substitute(graph, side->padded[k].coordinate, sum->domain, stand_ins, sum->depth);
  }
}

static bool add_dimension(tx_view *view, tx_dimension dimension) {
  int64_t bytes = dimension.stride * tx_type_bytes(view->parts[0]->type);
  bool fits = view->rank == 0 ? dimension.stride == 1 && dimension.coordinate->op == TX_OP_INDEX
                              : bytes > 0 && bytes % TX_TMA_STRIDE_BYTES == 0 && bytes < (int64_t)1 << 40;
  if (view->rank == TX_TMA_RANK || !fits || dimension.extent->range.high > INT32_MAX / 2 ||
      dimension.coordinate->range.high > INT32_MAX / 2 || dimension.coordinate->range.low < INT32_MIN / 2)
    return false;
  view->dimensions[view->rank++] = dimension;
  return true;
}

static bool reads_along(tx_graph *graph, tx_expr expr, tx_expr index) {
  tx_exprs reads = tx_find_nodes(graph, expr, TX_OP_READ);
  TX_EACH (read, reads)
    if (tx_mentions(graph, *read, index))
      return true;
  return false;
}

// A box could not follow the data, nor stop at the end of a group or of a ragged sum.
static bool must_gather(tx_graph *graph, const tx_product_form *form, int axis, const access *access) {
  tx_expr index = form->axes[axis];
  for (int k = 0; k < access->padded_count; k++)
    if (reads_along(graph, access->padded[k].coordinate, index))
      return true;
  return is_irregular(graph, form, index) || (form->length && axis == form->depth);
}

// All the subscripts that move with the axis become one coordinate, which is -1 if any is out of range.
static bool gather_axis(tx_graph *graph, const tx_product_form *form, int axis, access *rest, tx_view *view) {
  tx_expr index = form->axes[axis], offset = tx_integer(graph, 0), inside = tx_boolean(graph, true);
  tx_affine sum = tx_affine_of(rest->offset);
  for (int k = 0; k < sum.count; k++)
    if (tx_mentions(graph, sum.terms[k].atom, index))
      offset = tx_add(graph, offset, tx_times(graph, sum.terms[k].atom, sum.terms[k].factor));
  if (offset->range.low < 0)
    return false;
  rest->offset = tx_subtract(graph, rest->offset, offset);
  for (int k = rest->padded_count - 1; k >= 0; k--) {
    tx_dimension padded = rest->padded[k];
    if (!tx_mentions(graph, padded.coordinate, index))
      continue;
    rest->padded[k] = rest->padded[--rest->padded_count];
    offset = tx_add(graph, offset, tx_times(graph, padded.coordinate, padded.stride));
    inside = tx_and(graph, inside, tx_within(graph, padded.coordinate, padded.extent));
  }
  int64_t stride = tx_known_divisor(offset);
  if (stride == 0 || view->rank == 0 || view->gathered)
    return false;
  view->gathered = view->rank;
  tx_expr coordinate = tx_select(graph, inside, tx_quotient(graph, offset, stride), tx_integer(graph, -1));
  return add_dimension(view, (tx_dimension){coordinate, tx_integer(graph, coordinate->range.high + 1), stride,
                                            axis, .step = 1});
}

// Moves an axis out of the access into a dimension of its own.
static bool take_axis(tx_graph *graph, const tx_product_form *form, int axis, access *rest, tx_view *view) {
  tx_expr index = form->axes[axis];
  if (rest->may_gather && must_gather(graph, form, axis, rest))
    return gather_axis(graph, form, axis, rest, view);
  for (int k = 0; k < rest->padded_count; k++) {
    tx_dimension padded = rest->padded[k];
    if (!tx_mentions(graph, padded.coordinate, index))
      continue;
    rest->padded[k] = rest->padded[--rest->padded_count];
    int64_t stride = tx_stride_along(graph, padded.coordinate, index);
    if (stride < 1 || stride > TX_TMA_LONGEST_STEP || uses(graph, rest, index) ||
        (axis == form->depth && !form->box_axes) || axis == form->column || view->rank == 0)
      return false;
    padded.axis = axis;
    padded.step = (int)stride;
    return add_dimension(view, padded);
  }
  for (int k = 0; k < view->rank; k++)
    if (tx_mentions(graph, view->dimensions[k].coordinate, index))
      return false;
  int64_t stride = tx_stride_along(graph, rest->offset, index);
  if (stride == TX_UNEVEN_STRIDE)
    return false;
  rest->offset = tx_subtract(graph, rest->offset, tx_times(graph, index, stride));
  if (index->range.high == 0 && view->rank > 0) // any stride serves a single element
    stride = TX_TMA_STRIDE_BYTES;
  return add_dimension(view, (tx_dimension){index, tx_extent(index), stride, axis, .step = 1});
}

// All that no tile extends along fits one more dimension.
static bool find_view(tx_graph *graph, const tx_product_form *form, access rest, const int *axes, int count,
                      tx_view *view) {
  *view = (tx_view){.parts = {rest.stage}, .conversion = rest.conversion};
  for (int k = 0; k < count; k++)
    if (!take_axis(graph, form, axes[k], &rest, view))
      return false;
  for (int k = 0; k < view->rank; k++)
    for (int other = 0; other < count; other++)
      if (axes[other] != view->dimensions[k].axis &&
          tx_mentions(graph, view->dimensions[k].coordinate, form->axes[axes[other]]))
        return false;
  for (int k = 0; k < rest.padded_count; k++)
    if (!add_dimension(view, rest.padded[k]))
      return false;
  int64_t stride = tx_known_divisor(rest.offset);
  if (stride == 0)
    return true;
  tx_expr coordinate = tx_quotient(graph, rest.offset, stride);
  return coordinate->range.low >= 0 &&
         add_dimension(view, (tx_dimension){coordinate, tx_integer(graph, coordinate->range.high + 1), stride,
                                            -1, .step = 1});
}

bool tx_find_view(tx_graph *graph, const tx_product_form *form, tx_expr read, const int *axes, int count,
                  tx_view *view) {
  access access;
  if (tx_first_part(read)->op != TX_OP_READ || !split_read(graph, tx_first_part(read), NULL, &access) ||
      !find_view(graph, form, access, axes, count, view))
    return false;
  for (int part = 1; read != tx_first_part(read); part++) {
    read = read->operands[0];
    view->parts[part] = tx_first_part(read)->stage;
  }
  return true;
}

static bool find_transposed_view(tx_graph *graph, const tx_product_form *form, const access *access, int axis,
                                 tx_view *view) {
  int axes[1 + TX_MAX_DOMAIN] = {axis, form->depth}, count = 2;
  for (; count <= form->box_axes; count++)
    axes[count] = axes[count - 1] - 1;
  view->transposed = (form->converted.parts || tx_can_transpose(access->stage->type)) &&
                     find_view(graph, form, *access, axes, count, view);
  return view->transposed;
}

// Whether a tile may extend along an axis as the rows or columns of the first of two operands.
static bool is_own_axis(tx_graph *graph, const tx_product_form *form, int axis, const access *own,
                        const access *other) {
  tx_expr index = form->axes[axis];
  return uses(graph, own, index) && !uses(graph, other, index) && !is_guarded(graph, form, index) &&
         !(other->conversion.value && tx_mentions(graph, other->conversion.value, index)) &&
         !(form->length && tx_mentions(graph, form->length, index));
}

// A tile spans further M axes only while those that it has would leave it partly empty.
static bool find_rows_from(tx_graph *graph, const access sides[2], int innermost, tx_product_form *form) {
  int axes[1 + TX_MOST_ROW_AXES] = {form->depth};
  form->row_count = 0;
  for (int axis = innermost; axis >= 0 && form->row_count < TX_MOST_ROW_AXES; axis--) {
    if (!is_own_axis(graph, form, axis, &sides[0], &sides[1]) ||
        (form->groups.index && !is_irregular(graph, form, form->axes[axis])))
      continue;
    tx_view view;
    axes[1 + form->row_count] = form->rows[form->row_count] = axis;
    if (form->row_count == 0 && find_transposed_view(graph, form, &sides[0], axis, &form->a))
      return ++form->row_count;
    if (!find_view(graph, form, sides[0], axes, 2 + form->row_count, &view))
      continue;
    form->a = view;
    form->row_count++;
    if (tx_axis_size(form, axis) % TX_TMA_LONGEST_BOX == 0 && view.dimensions[form->row_count].step == 1)
      break;
  }
  return form->row_count > 0;
}

// Short axes, such as a filter's taps, may take all the places and still leave the tiles mostly empty.
static bool find_rows(tx_graph *graph, const access sides[2], tx_product_form *form) {
  if (!find_rows_from(graph, sides, form->outputs - 1, form))
    return false;
  tx_product_form outer = *form;
  if (!form->groups.index && !form->a.transposed && tx_product_fill(form) < 1 &&
      find_rows_from(graph, sides, form->rows[form->row_count - 1] - 1, &outer) &&
      tx_product_fill(&outer) > FULLER * tx_product_fill(form))
    *form = outer;
  return true;
}

static bool find_column(tx_graph *graph, const access sides[2], tx_product_form *form) {
  for (form->column = form->outputs - 1; form->column >= 0; form->column--)
    if (is_own_axis(graph, form, form->column, &sides[1], &sides[0]) &&
        (find_transposed_view(graph, form, &sides[1], form->column, &form->b) ||
         find_view(graph, form, sides[1], (int[]){form->depth, form->column}, 2, &form->b)))
      return true;
  return false;
}

static bool find_box(tx_graph *graph, const access sides[2], tx_product_form *form) {
  form->box_axes = tx_count_box_axes(form, sides[0].stage->type);
  form->depth = form->count - 1;
  return form->box_axes && find_column(graph, sides, form) && find_rows(graph, sides, form) &&
         tx_join_box(graph, form);
}

// K is the innermost summed axis that can be, unless another or a box of several fills the tiles far better.
static bool find_tiled_axes(tx_graph *graph, const access sides[2], tx_product_form *form) {
  tx_product_form trial = *form;
  bool is_found = false;
  for (trial.depth = trial.count - 1; trial.depth >= trial.outputs; trial.depth--)
    if (!is_guarded(graph, &trial, trial.axes[trial.depth]) && find_column(graph, sides, &trial) &&
        find_rows(graph, sides, &trial) &&
        (!is_found || tx_product_fill(&trial) > FULLER * tx_product_fill(form))) {
      *form = trial;
      is_found = true;
    }
  if (!find_box(graph, sides, &trial) ||
      (is_found && tx_product_fill(&trial) <= FULLER * tx_product_fill(form)))
    return is_found;
  *form = trial;
  return true;
}

// Describes the groups that a read has, and gives it in terms of their index.
static tx_expr take_groups(tx_graph *graph, tx_expr read, tx_row_groups *groups) {
  tx_exprs nodes = tx_find_nodes(graph, read, TX_OP_GROUPED);
  if (nodes.count != 1 || nodes.items[0]->operands[1]->op != TX_OP_READ)
    return read;
  tx_stage *starts = nodes.items[0]->operands[1]->stage;
  *groups = (tx_row_groups){tx_index(graph, GROUP_NUMBER, tx_plus(graph, starts->shape[0], -1)),
                            nodes.items[0]->operands[2], starts};
  return tx_substitute(graph, read, nodes.items, &groups->index, 1);
}

// The rows are those of the shuffled matrices, and all of K is one axis.
static bool find_decoded_axes(tx_graph *graph, const access sides[2], tx_product_form *form) {
  form->depth = form->count - 1;
  form->column = -1;
  for (int axis = 0; axis < form->outputs; axis++) {
    tx_expr index = form->axes[axis];
    if (is_own_axis(graph, form, axis, &sides[0], &sides[1]) &&
        tx_stride_along(graph, sides[0].offset, index) == sides[0].stage->shape[2]->value.integer) {
      form->rows[0] = axis;
      form->row_count = 1;
    }
    if (is_own_axis(graph, form, axis, &sides[1], &sides[0]) &&
        (form->groups.index
             ? is_irregular(graph, form, index)
             : form->column < 0 || tx_axis_size(form, axis) >= tx_axis_size(form, form->column)))
      form->column = axis;
  }
  return form->count == form->outputs + 1 && form->row_count == 1 && form->column >= 0 &&
         find_view(graph, form, sides[0], (int[]){form->depth, form->rows[0]}, 2, &form->a) &&
         find_view(graph, form, sides[1], (int[]){form->depth, form->column}, 2, &form->b);
}

static bool find_scales(tx_graph *graph, tx_expr scale, tx_product_form *form) {
  tx_exprs rows = {0};
  for (int k = 0; k < form->row_count; k++)
    TX_PUSH(graph->context, rows, form->axes[form->rows[k]]);
  return !form->box_axes && tx_split_block_scale(graph, scale, rows, form->axes[form->column],
                                                 form->axes[form->depth], tx_tile_depth(form), &form->scales);
}

// Or if only threads can transpose it.
static void convert_if(tx_graph *graph, tx_view *view, bool is_needed) {
  tx_dtype type = view->parts[0]->type;
  if (!view->conversion.value && (is_needed || (view->transposed && !tx_can_transpose(type))))
    view->conversion = tx_plain_conversion(graph, type);
}

// The one main loop that converts always takes A through registers, and has no threads left to gather rows.
static bool settle_conversions(tx_graph *graph, tx_product_form *form) {
  convert_if(graph, &form->b, false);
  convert_if(graph, &form->a, tx_converts_b(form));
  return !tx_converts(form) || (tx_count_parts(&form->a) == 1 && !tx_gathers(form) && !form->groups.index);
}

static tx_expr in_own_group(tx_graph *graph, const tx_row_groups *groups, tx_expr value) {
  tx_exprs nodes = value && groups->index ? tx_find_nodes(graph, value, TX_OP_GROUPED) : (tx_exprs){0};
  return nodes.count == 1 ? tx_substitute(graph, value, nodes.items, &groups->index, 1) : value;
}

// `b` supplies the columns.
static bool find_form(tx_graph *graph, const tx_stage *sum, const tx_product_operand *a,
                      const tx_product_operand *b, tx_product_form *form) {
  access sides[2];
  *form = (tx_product_form){.length = sum->length, .guard = tx_guard_of(sum)};
  if (sum->converts_operands)
    form->converted = (tx_operand_format){sum->operand_type, sum->precision_parts};
  int chosen = !a->conversion.decoded;
  tx_expr reads[] = {a->reads[0], b->reads[0]}, in_group = take_groups(graph, reads[chosen], &form->groups);
  if (b->conversion.decoded || !split_read(graph, reads[1 - chosen], NULL, &sides[1 - chosen]) ||
      !split_read(graph, in_group, form->groups.index, &sides[chosen]) ||
      (form->groups.index && form->length))
    return false;
  sides[0].may_gather = sides[1].may_gather = true;
  sides[0].conversion = a->conversion;
  sides[1].conversion = b->conversion;
  sides[0].conversion.value = in_own_group(graph, &form->groups, a->conversion.value);
  sides[0].scale = in_own_group(graph, &form->groups, tx_block_scale_of(sum));
  merge_indices(graph, sum, sides, form);
  if (a->conversion.decoded)
    return find_decoded_axes(graph, sides, form);
  if (!find_tiled_axes(graph, sides, form) || (sides->scale && !find_scales(graph, sides->scale, form)))
    return false;
  for (int part = 0; part < TX_PRECISION_PARTS; part++) {
    form->a.parts[part] = part < a->parts ? a->reads[part]->stage : NULL;
    form->b.parts[part] = part < b->parts ? b->reads[part]->stage : NULL;
  }
  if (!sides->scale)
    tx_join_taps(graph, form);
  return !sum->converts_operands || settle_conversions(graph, form);
}

// An output is written fastest along its last axis, and an operand converted fastest as A. The factors are
// set by hand.
static double merit(const tx_product_form *form) {
  const double strided_store_factor = 0.7, converted_b_factor = 0.65;
  return tx_product_fill(form) * (form->column == form->outputs - 1 ? 1 : strided_store_factor) *
         (tx_converts_b(form) ? converted_b_factor : 1);
}

bool tx_form_of_product(tx_graph *graph, const tx_stage *product, tx_product_form *form) {
  tx_product_operand sides[2];
  if (!tx_find_product_operands(graph, product, sides))
    return false;
  tx_product_form other;
  bool found = find_form(graph, product, &sides[0], &sides[1], form);
  if (!find_form(graph, product, &sides[1], &sides[0], &other))
    return found;
  *form = found && merit(form) >= merit(&other) ? *form : other;
  return true;
}

tx_expr tx_writable_columns(tx_graph *graph, const tx_product_form *form, const tx_stage *stage) {
  tx_expr columns = tx_extent(form->axes[form->column]);
  return stage->pitch && columns == stage->shape[stage->rank - 1] ? tx_integer(graph, stage->pitch) : columns;
}

bool tx_find_output_view(tx_graph *graph, const tx_product_form *form, tx_stage *stage, tx_expr offset,
                         tx_view *view) {
  int bytes = tx_type_bytes(stage->type);
  return form->row_count == 1 && !form->groups.index &&
         (bytes == 2 || bytes == 4 || stage->type == TX_BOOL) &&
         tx_known_divisor(tx_writable_columns(graph, form, stage)) * bytes % TX_TMA_STRIDE_BYTES == 0 &&
         find_view(graph, form, (access){.stage = stage, .offset = offset},
                   (int[]){form->column, form->rows[0]}, 2, view);
}

static int64_t shape_box_from(const tx_product_form *form, int first, int rows, int *box) {
  if (first == form->row_count)
    return rows == 1 ? 1 : INT64_MAX;
  int step = form->a.transposed ? 1 : form->a.dimensions[1 + first].step, inner[TX_MOST_ROW_AXES] = {0};
  int64_t fewest = INT64_MAX;
  for (int size = rows; size >= 1; size /= 2) {
    int64_t rest =
        size * step > TX_TMA_LONGEST_BOX ? INT64_MAX : shape_box_from(form, first + 1, rows / size, inner);
    int64_t tiles =
        rest == INT64_MAX ? rest : rest * tx_divide_up(tx_axis_size(form, form->rows[first]), size);
    if (tiles >= fewest)
      continue;
    fewest = tiles;
    box[first] = size;
    for (int k = first + 1; k < form->row_count; k++)
      box[k] = inner[k];
  }
  return fewest;
}

int64_t tx_shape_box(const tx_product_form *form, int rows, int *box) {
  return shape_box_from(form, 0, rows, box);
}

double tx_product_fill(const tx_product_form *form) {
  int box[TX_MOST_ROW_AXES];
  double fill = 1 / ((double)tx_shape_box(form, SMALLEST_TILE, box) * SMALLEST_TILE);
  for (int k = 0; k < form->row_count; k++)
    fill *= (double)tx_axis_size(form, form->rows[k]);
  int64_t columns = tx_axis_size(form, form->column), depth = tx_axis_size(form, form->depth);
  return fill * (double)columns / (double)(tx_divide_up(columns, SMALLEST_TILE) * SMALLEST_TILE) *
         (double)depth / (double)(tx_divide_up(depth, tx_tile_depth(form)) * tx_tile_depth(form));
}

// Of a group, on average.
static int64_t count_columns(const tx_product_form *form) {
  return tx_axis_size(form, form->column) / (form->groups.index ? form->groups.index->range.high + 1 : 1);
}

bool tx_scales_sums(const tx_product_form *form) {
  const tx_decoding *decoding = form->a.conversion.decoded->decoding;
  return decoding->is_affine && !decoding->has_bias && !decoding->must_round &&
         decoding->group >= TX_SHUFFLED_DEPTH && 2 * count_columns(form) <= decoding->group &&
         tx_decoded_depth(form) >= TX_LARGEST_GROUP;
}

int tx_decoded_depth(const tx_product_form *form) {
  enum { B_ELEMENTS = 8192, DEEPEST_BITS = 1024 };
  int depth = DEEPEST_BITS / form->a.conversion.decoded->decoding->bits;
  while (depth > TX_SHUFFLED_DEPTH &&
         (depth * count_columns(form) > B_ELEMENTS || depth > tx_axis_size(form, form->depth)))
    depth /= 2;
  return depth;
}

bool tx_is_tiled(const tx_product_form *form, int axis) {
  for (int k = 0; k < form->row_count; k++)
    if (axis == form->rows[k])
      return true;
  return axis == form->column || axis == form->depth;
}
