// `scan t { ... }` is a loop over `t`. Each round defines one slice of each tensor, and the slices are
// stacked.
//
// A first pass finds the shapes, with weak stand-ins for what is not yet defined, and further passes settle
// the types. In those a tensor is a placeholder, so that its reads are checked as any others are. They then
// become reads of this round's slice, or of an earlier one that is carried.
#include "frontend/lower/expression.h"
#include "frontend/lower/loop.h"
#include "frontend/lower/statement.h"
#include "frontend/lower/subscript.h"
#include "frontend/semantics/promote.h"
#include "ir/domain.h"
#include <stdlib.h>
#include <string.h>

// Slices further back than this are kept in a ring, and not handed on from one carried value to the next.
enum { LONGEST_SHIFT = 8, MOST_PASSES = 16 };

typedef struct {
  const tx_statement *definition;
  int item;             // the place of `t` on its left
  bool counts_from_end; // since `...` is before that
  int64_t reach;        // the most rounds back that it is read
  tx_value slice;       // its type and shape; no `expr` until the first pass has found them
  int axis;
  tx_stage *placeholder, *present;
  tx_stages past; // the latest first; or one ring
} recurrence;

typedef struct {
  tx_lowering *l;
  const tx_statement *statement;
  TX_VECTOR(recurrence) tensors;
  tx_expr extent, time;
  const tx_syntax *ranged_by, *earlier_read, *later_read;
  tx_exprs outer;
  tx_loop *loop;
} scan_block;

static bool is_named(const tx_syntax *node, const char *name) {
  return node->kind == TX_SYNTAX_NAME && strcmp(node->name, name) == 0;
}

static recurrence *tensor_named(const scan_block *scan, const tx_syntax *node) {
  TX_EACH (tensor, scan->tensors)
    if (is_named(node, tensor->definition->name))
      return tensor;
  return NULL;
}

// ---- The definitions, and the range of `t`

static void note_extent(scan_block *scan, const tx_syntax *source, tx_expr extent) {
  tx_lowering *l = scan->l;
  if (scan->extent && scan->extent != extent)
    tx_reject(l, source->span,
              tx_format(l->context, "give its extent, as in `scan %s < n`", scan->statement->name),
              "`%s` ranges over %s in `%s`, but over %s in `%s`", scan->statement->name,
              tx_expr_text(l->graph, scan->extent), tx_quote(l, scan->ranged_by),
              tx_expr_text(l->graph, extent), tx_quote(l, source));
  scan->extent = extent;
  scan->ranged_by = source;
}

static void add_tensor(scan_block *scan, const tx_statement *definition) {
  tx_lowering *l = scan->l;
  const char *time = scan->statement->name;
  recurrence tensor = {.definition = definition, .item = -1};
  tx_syntaxes left = definition->kind == TX_STATEMENT_DEFINE ? definition->target->items : (tx_syntaxes){0};
  for (int k = 0; k < left.count && tensor.item < 0; k++) {
    const tx_syntax *item = left.items[k];
    tensor.counts_from_end |= item->kind == TX_SYNTAX_ELLIPSIS;
    tensor.item = is_named(tx_without_extent(item), time) ? k : -1;
    if (tensor.item >= 0 && tx_syntax_has_extent(item))
      note_extent(scan, item, tx_lower_extent(l, item->right, "an extent"));
  }
  if (tensor.item < 0)
    tx_reject(l, definition->span, tx_format(l->context, "write as in `h[%s, d] = ...`", time),
              "a scan holds only definitions with `%s` on their left", time);
  if (tensor_named(scan, definition->target->left))
    tx_reject(l, definition->span, "give one of them another name", "this scan defines `%s` twice",
              definition->name);
  tx_spend(l, definition->span, scan->tensors.count);
  TX_PUSH(l->context, scan->tensors, tensor);
}

static void range_by_read(scan_block *scan, const tx_syntax *read) {
  tx_lowering *l = scan->l;
  int dimension = 0;
  bool counts_from_end = false;
  TX_EACH (item, read->items) {
    counts_from_end |= (*item)->kind == TX_SYNTAX_ELLIPSIS;
    if (is_named(*item, scan->statement->name)) {
      tx_value tensor = tx_lower_base(l, read->left);
      tx_require_tensor(l, read->left, tensor);
      tx_covered_dimensions(l, read, tensor);
      note_extent(scan, read,
                  tensor.shape[counts_from_end ? tensor.rank - (read->items.count - dimension) : dimension]);
    }
    dimension++;
  }
}

static bool mentions_block(const scan_block *scan, const tx_syntax *root) {
  TX_EACH_NODE (walk, scan->l->context, root)
    if (tensor_named(scan, walk.node) || is_named(walk.node, scan->statement->name))
      return true;
  return false;
}

static void find_range(scan_block *scan) {
  tx_lowering *l = scan->l;
  const tx_statement *statement = scan->statement;
  if (statement->value)
    note_extent(scan, statement->value, tx_lower_extent(l, statement->value, "an extent"));
  if (scan->extent)
    return;
  TX_EACH (tensor, scan->tensors)
    TX_EACH_NODE (walk, l->context, tensor->definition->value)
      if (walk.node->kind == TX_SYNTAX_SUBSCRIPT && !mentions_block(scan, walk.node->left))
        range_by_read(scan, walk.node);
  if (!scan->extent)
    tx_reject(l, statement->span,
              tx_format(l->context, "give its extent, as in `scan %s < n`", statement->name),
              "`%s` has no range, since it stands alone in no subscript of another tensor", statement->name);
}

// ---- The reads of the block's own tensors

static bool is_made_of_scalars(const scan_block *scan, const tx_syntax *root) {
  TX_EACH_NODE (walk, scan->l->context, root)
    if (walk.node->kind == TX_SYNTAX_ELLIPSIS ||
        (walk.node->kind == TX_SYNTAX_NAME &&
         (!tx_visible(scan->l, walk.node->name) || tensor_named(scan, walk.node))))
      return false;
  return true;
}

// The subscript in the place of `t`; or NULL if there is none, or if `...` hides which it is.
static const tx_syntax *time_subscript(const recurrence *tensor, const tx_syntax *read) {
  tx_syntaxes items = read->items;
  int item = tensor->item;
  if (tensor->counts_from_end)
    item += items.count - tensor->definition->target->items.count;
  for (int k = 0; k < items.count; k++)
    if (items.items[k]->kind == TX_SYNTAX_ELLIPSIS && (k < item) != tensor->counts_from_end)
      return NULL;
  return item >= 0 && item < items.count ? items.items[item] : NULL;
}

static int64_t offset_of(const scan_block *scan, const recurrence *tensor, const tx_syntax *read) {
  tx_lowering *l = scan->l;
  const char *time = scan->statement->name;
  const tx_syntax *subscript = time_subscript(tensor, read);
  tx_value value =
      subscript && is_made_of_scalars(scan, subscript) ? tx_lower_operand(l, subscript) : (tx_value){0};
  tx_expr offset =
      value.expr && value.expr->type == TX_I64 ? tx_subtract(l->graph, value.expr, scan->time) : NULL;
  if (!offset || !tx_is_constant(offset) || offset->value.integer == INT64_MIN)
    tx_reject(l, read->span,
              tx_format(l->context, "it can be read at `%s`, and at `%s - k` or `%s + k` for a constant k",
                        time, time, time),
              "this scan defines `%s`, so it cannot read `%s`", tensor->definition->name, tx_quote(l, read));
  return offset->value.integer;
}

static void note_read(scan_block *scan, const recurrence *reader, recurrence *tensor, const tx_syntax *read) {
  tx_lowering *l = scan->l;
  int64_t offset = offset_of(scan, tensor, read);
  if (offset == 0 && tensor >= reader)
    tx_reject(l, read->span, "read an earlier step, or move its definition up",
              "`%s` is not yet defined at `%s`", tensor->definition->name, scan->statement->name);
  if (offset != 0)
    *(offset < 0 ? &scan->earlier_read : &scan->later_read) = read;
  if (scan->earlier_read && scan->later_read)
    tx_reject(l, read->span, "use two scans, one for each direction",
              "a scan runs one way, so it cannot read both `%s` and `%s`", tx_quote(l, scan->earlier_read),
              tx_quote(l, scan->later_read));
  if (llabs(offset) < scan->extent->range.high)
    tensor->reach = TX_MAX(tensor->reach, llabs(offset));
  if (tensor >= reader)
    tx_map_put(l->context, &l->frame->forward_reads, read, read);
}

static void note_reads(scan_block *scan, const recurrence *reader) {
  tx_lowering *l = scan->l;
  const tx_syntax *subscripted = NULL;
  TX_EACH_NODE (walk, l->context, reader->definition->value) {
    const tx_syntax *node = walk.node;
    if (tensor_named(scan, node) && node != subscripted)
      tx_reject(l, node->span, "read it with subscripts", "`%s` is not whole until this scan ends",
                node->name);
    if (node->kind == TX_SYNTAX_SUBSCRIPT && tensor_named(scan, node->left)) {
      subscripted = node->left;
      note_read(scan, reader, tensor_named(scan, subscripted), node);
    }
  }
}

// ---- One pass

static bool has_ring(const recurrence *tensor) { return tensor->reach > LONGEST_SHIFT; }

// The type and shape of so many slices together.
static tx_value slices_of(const scan_block *scan, const recurrence *tensor, tx_expr count) {
  tx_value whole = tensor->slice;
  tx_expr shape[TX_MAX_RANK + 1];
  for (int k = 0; k <= whole.rank; k++)
    shape[k] = k == tensor->axis ? count : whole.shape[k - (k > tensor->axis)];
  tx_set_shape(scan->l, tensor->definition->span, &whole, shape, whole.rank + 1);
  return whole;
}

static tx_stage *carry_zeros(const scan_block *scan, const recurrence *tensor, tx_value model) {
  tx_lowering *l = scan->l;
  model.weak = false;
  model.expr = tx_zero(l->graph, model.type);
  tx_stage *first = tx_store_value(l, tensor->definition->span, model, scan->outer),
           *carried = tx_carry(l->graph, scan->loop, first);
  first->name = carried->name = tensor->definition->name;
  carried->span = first->span;
  return carried;
}

static void define_placeholder(const scan_block *scan, recurrence *tensor) {
  tx_value whole = slices_of(scan, tensor, scan->extent);
  tensor->placeholder = carry_zeros(scan, tensor, whole);
  tx_define_symbol(scan->l, tensor->definition->name, tensor->definition->span, TX_SYMBOL_VALUE,
                   tx_value_in(scan->l, tensor->placeholder, whole, scan->outer));
}

static void carry_past(const scan_block *scan, recurrence *tensor) {
  tx_value model = tensor->slice;
  if (has_ring(tensor))
    model = slices_of(scan, tensor, tx_integer(scan->l->graph, tensor->reach));
  tensor->past = (tx_stages){0};
  for (int k = 0; k < (has_ring(tensor) ? 1 : tensor->reach); k++) {
    tx_stage *carried = carry_zeros(scan, tensor, model);
    TX_PUSH(scan->l->context, tensor->past, carried);
  }
}

static tx_expr place_in_ring(const scan_block *scan, const recurrence *tensor, int64_t back) {
  tx_graph *graph = scan->l->graph;
  return tx_remainder(graph, tx_plus(graph, tx_round_of(graph, scan->loop), tensor->reach - back),
                      tensor->reach);
}

static tx_expr read_slice(const scan_block *scan, const recurrence *tensor, tx_expr read) {
  tx_graph *graph = scan->l->graph;
  int axis = scan->outer.count + tensor->axis;
  int64_t back = llabs(tx_subtract(graph, read->operands[axis], scan->time)->value.integer);
  if (back > tensor->reach)
    return tx_zero(graph, read->type);
  tx_expr subscripts[TX_MAX_RANK];
  if (back > 0 && has_ring(tensor)) {
    for (int k = 0; k < read->count; k++)
      subscripts[k] = k == axis ? place_in_ring(scan, tensor, back) : read->operands[k];
    return tx_read(graph, tensor->past.items[0], subscripts);
  }
  for (int k = 0; k < read->count - 1; k++)
    subscripts[k] = read->operands[k + (k >= axis)];
  return tx_read(graph, back == 0 ? tensor->present : tensor->past.items[back - 1], subscripts);
}

static tx_expr replace_placeholder(void *state, tx_expr original, tx_expr node) {
  const scan_block *scan = state;
  TX_EACH (tensor, scan->tensors)
    if (original->op == TX_OP_READ && node->op == TX_OP_READ && node->stage == tensor->placeholder)
      return read_slice(scan, tensor, node);
  return node;
}

// Returns whether it has the type and shape that it had.
static bool define_slice(const scan_block *scan, recurrence *tensor, bool is_first_pass) {
  tx_lowering *l = scan->l;
  const tx_statement *definition = tensor->definition;
  tx_syntaxes others = {0};
  for (int k = 0; k < definition->target->items.count; k++)
    if (k != tensor->item)
      TX_PUSH(l->context, others, definition->target->items.items[k]);
  tx_value slice = tx_lower_definition(l, definition, others), old = tensor->slice;
  l->frame->bases = (tx_map){0};
  tx_require_64_bits(l, &definition->span, slice);
  if (!is_first_pass && slice.weak && !old.weak)
    slice = tx_convert_value(l, slice, old.type);
  tensor->slice = slice;
  tensor->axis = tensor->counts_from_end ? slice.rank - (others.count - tensor->item) : tensor->item;
  tensor->present = tx_store_value(l, definition->span, slice, scan->outer);
  tensor->present->name = definition->name;
  tensor->present->is_named = true;
  if (is_first_pass)
    define_placeholder(scan, tensor);
  return !is_first_pass && slice.type == old.type && slice.weak == old.weak && tx_same_shape(slice, old);
}

static void begin_pass(scan_block *scan, tx_expr extent) {
  tx_graph *graph = scan->l->graph;
  scan->loop = tx_begin_loop_at(scan->l, scan->statement, extent, NULL);
  scan->loop->is_scan = true;
  scan->loop->runs_backwards = scan->later_read;
  scan->time = tx_position_of(graph, scan->loop, tx_round_of(graph, scan->loop), scan->loop->runs_backwards);
  tx_symbol_named(scan->l, scan->statement->name)->value.expr = scan->time;
}

// Only shapes are wanted from it, so it checks no range. Its counter has no bound, so no offset is folded.
static void find_shapes(scan_block *scan) {
  tx_lowering *l = scan->l;
  tx_expr guard = l->frame->at.guard;
  begin_pass(scan, tx_integer(l->graph, INT32_MAX));
  l->frame->at.guard = tx_boolean(l->graph, false);
  TX_EACH (tensor, scan->tensors)
    note_reads(scan, tensor);
  l->frame->stand_in = scan->time;
  TX_EACH (tensor, scan->tensors)
    define_slice(scan, tensor, true);
  l->frame->stand_in = NULL;
  l->frame->at.guard = guard;
}

// Returns a tensor whose type has changed, or NULL.
static const recurrence *lower_pass(scan_block *scan) {
  const recurrence *changed = NULL;
  begin_pass(scan, scan->extent);
  TX_EACH (tensor, scan->tensors) {
    carry_past(scan, tensor);
    define_placeholder(scan, tensor);
  }
  TX_EACH (tensor, scan->tensors)
    if (!define_slice(scan, tensor, false))
      changed = tensor;
  return changed;
}

// What is still weak takes its own type. Returns such a tensor, or NULL.
static const recurrence *take_own_types(scan_block *scan) {
  const recurrence *changed = NULL;
  TX_EACH (tensor, scan->tensors)
    if (tensor->slice.weak) {
      tensor->slice.weak = false;
      changed = tensor;
    }
  return changed;
}

static void settle_types(scan_block *scan, tx_stage *earlier_requirement) {
  tx_lowering *l = scan->l;
  tx_expr guard = l->frame->at.guard;
  if (tx_equals(scan->extent, 0)) // no round runs, so no subscript is out of range
    l->frame->at.guard = tx_boolean(l->graph, false);
  for (int pass = 0;; pass++) {
    l->graph->requirement = earlier_requirement;
    const recurrence *changed = lower_pass(scan);
    changed = changed ? changed : take_own_types(scan);
    if (!changed)
      break;
    if (pass == MOST_PASSES)
      tx_reject(l, changed->definition->span, "convert it, as in `f32(...)`",
                "the type of `%s` does not settle", changed->definition->name);
  }
  l->frame->at.guard = guard;
}

// ---- The end of the loop

static tx_stage *turn_ring(const scan_block *scan, const recurrence *tensor) {
  tx_graph *graph = scan->l->graph;
  tx_stage *slice = tensor->present, *ring = tensor->past.items[0];
  int axis = scan->outer.count + tensor->axis;
  tx_expr target[TX_MAX_RANK];
  for (int k = 0; k < ring->rank; k++)
    target[k] = k == axis ? place_in_ring(scan, tensor, 0) : slice->domain[k - (k > axis)];
  tx_stage *update = tx_stage_update(graph, ring, TX_COMBINE_REPLACE, slice->domain, slice->rank, target,
                                     tx_read(graph, slice, slice->domain));
  update->span = slice->span;
  return update;
}

static void end_scan(scan_block *scan, tx_stage *earlier_requirement) {
  tx_lowering *l = scan->l;
  tx_graph *graph = l->graph;
  for (int id = scan->loop->counter->id; id < graph->stages.count; id++)
    tx_stage_rewrite(graph, graph->stages.items[id], replace_placeholder, scan);
  tx_stage **latest = TX_NEW_ARRAY(l->context, tx_stage *, scan->tensors.count);
  TX_EACH (tensor, scan->tensors)
    latest[tensor - scan->tensors.items] = has_ring(tensor) ? turn_ring(scan, tensor) : tensor->present;
  tx_close_checks(l, scan->loop, tx_below(graph, tx_integer(graph, 0), scan->extent), earlier_requirement);
  TX_EACH (tensor, scan->tensors) {
    for (int k = 0; k < tensor->past.count; k++)
      tx_carry_on(graph, tensor->past.items[k],
                  k ? tensor->past.items[k - 1] : latest[tensor - scan->tensors.items]);
    tx_stage *stack = tx_stack(graph, scan->loop, tensor->present, scan->outer.count + tensor->axis,
                               scan->loop->runs_backwards);
    stack->name = tensor->present->name;
    stack->span = tensor->present->span;
    tx_define_symbol(l, stack->name, tensor->definition->span, TX_SYMBOL_VALUE,
                     tx_value_in(l, stack, slices_of(scan, tensor, scan->extent), scan->outer));
  }
}

void tx_lower_scan_block(tx_lowering *l, const tx_statement *statement) {
  scan_block scan = {.l = l, .statement = statement, .outer = tx_element_indices(l, statement->span)};
  tx_stage *requirement = l->graph->requirement;
  if (statement->body.count == 0)
    tx_reject(l, statement->span, NULL, "a scan needs at least one definition");
  TX_EACH (definition, statement->body)
    add_tensor(&scan, *definition);
  find_range(&scan);
  tx_symbol before = tx_set_counter(l, statement, NULL);
  find_shapes(&scan);
  settle_types(&scan, requirement);
  *tx_symbol_named(l, statement->name) = before;
  l->frame->forward_reads = (tx_map){0};
  end_scan(&scan, requirement);
}
