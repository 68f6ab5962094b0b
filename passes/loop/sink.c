// Where a loop's chains can stay in one kernel, what only goes through a stack round by round joins the body,
// so that the stack is never stored. A state-space layer's states are summed as they are made.
#include "passes/loop/sink.h"
#include "ir/domain.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/schedule/chain.h"

enum { FEWEST_LINES = 1 << 15 };

static bool is_stack_of(const tx_stage *stage, const tx_loop *loop) {
  return stage->kind == TX_STAGE_STACKED && stage->loop == loop;
}

static bool is_unit(tx_expr extent) { return tx_equals(extent, 1); }

// Whether the reader has one point for each element, in whatever order.
static bool reads_each_once(const tx_stage *reader, tx_expr read) {
  unsigned unused = 0;
  for (int k = 0; k < reader->depth; k++)
    unused |= (unsigned)!is_unit(tx_extent(reader->domain[k])) << k;
  for (int k = 0; k < read->count; k++) {
    tx_expr subscript = read->operands[k], extent = read->stage->shape[k];
    if (is_unit(extent) && subscript->range.low == 0 && subscript->range.high == 0)
      continue;
    if (subscript->op != TX_OP_INDEX || tx_extent(subscript) != extent || !(unused >> subscript->number & 1))
      return false;
    unused &= ~(1U << subscript->number);
  }
  return !unused && !reader->length;
}

bool tx_reduces_rounds(const tx_stage *reader, tx_expr read, int axis) {
  tx_expr round = read->operands[axis];
  return reader->kind == TX_STAGE_REDUCE && !tx_finds_position(reader->combine) &&
         tx_is_float(reader->type) && round->op == TX_OP_INDEX && round->number >= reader->rank &&
         reads_each_once(reader, read);
}

// The error of a sum that is taken in order grows with its length.
bool tx_may_reduce_in_loop(const tx_graph *graph, const tx_stage *stage, int axis) {
  enum { MOST_TERMS = 4096 };
  int64_t terms = stage->shape[axis]->range.high;
  return terms > 0 && terms <= MOST_TERMS &&
         tx_is_at_least(graph, (double)tx_stage_elements(stage) / (double)terms, FEWEST_LINES);
}

static bool keeps_order_of_chains(tx_expr read) {
  int64_t last = -1;
  for (int k = 0; k < read->count; k++) {
    if (k == read->stage->axis || is_unit(read->stage->shape[k]))
      continue;
    if (read->operands[k]->number < last)
      return false;
    last = read->operands[k]->number;
  }
  return true;
}

// The reader's index for the round, if it reads each element once, and reduces nothing, the rounds, or a
// short last dimension.
static tx_expr index_of_round(const tx_graph *graph, const tx_stage *reader, tx_expr read) {
  const tx_stage *stack = read->stage;
  tx_expr round = read->operands[stack->axis];
  if (tx_reduces_rounds(reader, read, stack->axis))
    return tx_may_reduce_in_loop(graph, stack, stack->axis) ? round : NULL;
  tx_expr row = reader->kind == TX_STAGE_REDUCE && reader->depth == reader->rank + 1
                    ? tx_extent(reader->domain[reader->rank])
                    : NULL;
  bool fits = reader->kind == TX_STAGE_MAP || (row && !is_unit(row) && row->range.high <= TX_WIDEST_CHAIN);
  return fits && round->op == TX_OP_INDEX && round->number < reader->rank && reads_each_once(reader, read) &&
                 keeps_order_of_chains(read)
             ? round
             : NULL;
}

static bool reads_last_round(tx_graph *graph, tx_expr read) {
  const tx_stage *stack = read->stage;
  return stack->loop->bound->range.low > 0 && stack->type == tx_compute_type(stack->type) &&
         read->operands[stack->axis] ==
             tx_position_of(graph, stack->loop, tx_integer(graph, 0), !stack->is_reversed);
}

// By stage id.
static const bool *find_dependents(tx_graph *graph, const tx_loop *loop) {
  bool *depends = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  for (int id = loop->exits.items[0]->id; id < graph->stages.count; id++) {
    const tx_stage *stage = graph->stages.items[id];
    tx_stages inputs = tx_stage_dependencies(graph, stage);
    depends[id] = stage->loop == loop;
    TX_EACH (input, inputs)
      depends[id] |= depends[(*input)->id];
  }
  return depends;
}

// Otherwise it is of rows that have been reduced, and the kernel has no room for a second kind of row.
static bool has_all_chains(const tx_stage *stack) {
  TX_EACH (exit, stack->loop->exits)
    if ((*exit)->twin && tx_stage_elements(*exit) > tx_stage_elements(stack->base))
      return false;
  return true;
}

static tx_expr read_without_round(tx_graph *graph, tx_stage *stage, tx_expr read) {
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < stage->rank; k++)
    subscripts[k] = read->operands[k + (k >= read->stage->axis)];
  return tx_read(graph, stage, subscripts);
}

static tx_expr chain_of(tx_graph *graph, tx_expr read) {
  tx_stage *slice = read->stage->base;
  return tx_flatten(graph, read_without_round(graph, slice, read)->operands, slice->shape, slice->rank);
}

static bool can_sink(tx_graph *graph, const tx_use *use, const bool *depends) {
  const tx_stage *reader = use->reader, *stack = use->read->stage;
  tx_expr index = index_of_round(graph, reader, use->read);
  tx_exprs reads = index ? tx_stage_reads(graph, reader) : (tx_exprs){0};
  TX_EACH (read, reads) {
    const tx_stage *source = (*read)->stage;
    if (depends[source->id] &&
        !(is_stack_of(source, stack->loop) && source->is_reversed == stack->is_reversed &&
          index_of_round(graph, reader, *read) == index &&
          chain_of(graph, *read) == chain_of(graph, use->read)))
      return false;
  }
  return index && reader->runs_in == stack->loop->parent &&
         (reader->kind == TX_STAGE_MAP || has_all_chains(stack));
}

// The reader becomes a stack itself.
static void stack_slices(tx_graph *graph, tx_stage *reader, const tx_stage *stack, int axis, tx_expr body) {
  tx_loop *loop = stack->loop;
  tx_expr indices[TX_MAX_DOMAIN];
  int depth = tx_pick_indices(reader, ~(1U << axis), indices);
  tx_stage *slice = reader->kind == TX_STAGE_MAP ? tx_stage_map(graph, reader->type, indices, depth, body)
                                                 : tx_stage_reduce(graph, reader->type, reader->combine,
                                                                   indices, reader->rank - 1, depth, body);
  tx_placed_like(slice, reader)->stays_in = slice->runs_in = loop;
  slice->name = reader->name;
  slice->unrounded = reader->unrounded;
  tx_stage *made = tx_placed_like(tx_stack(graph, loop, slice, axis, stack->is_reversed), reader);
  made->name = reader->name;
  made->unrounded = reader->unrounded;
  tx_replace_exit(graph, made, reader);
}

// Each chain reduces its own rounds. The reader is left with its other reduced indices, if it has any.
static void accumulate(tx_graph *graph, tx_stage *reader, tx_expr read, tx_expr term) {
  tx_stage *slice = read->stage->base;
  const tx_expr *chain = tx_indices_of_shape(graph, slice),
                *at = read_without_round(graph, slice, read)->operands;
  tx_expr point[TX_MAX_DOMAIN], rest[TX_MAX_DOMAIN];
  for (int k = 0; k < reader->depth; k++) {
    point[k] = tx_integer(graph, 0);
    for (int along = 0; along < slice->rank; along++)
      point[k] = at[along] == reader->domain[k] ? chain[along] : point[k];
  }
  term = tx_substitute(graph, term, reader->domain, point, reader->depth);
  tx_expr identity = tx_constant(graph, term->type, tx_combine_identity(reader->combine, term->type));
  tx_stage *carried =
      tx_carry(graph, read->stage->loop,
               tx_placed_like(tx_stage_map(graph, term->type, chain, slice->rank, identity), reader));
  tx_stage *next =
      tx_stage_map(graph, term->type, chain, slice->rank,
                   tx_binary(graph, tx_combine_op(reader->combine), tx_read(graph, carried, chain), term));
  next->name = reader->name;
  tx_expr total = tx_read(graph, tx_carry_on(graph, carried, tx_placed_like(next, reader)), at);
  int depth = tx_pick_indices(reader, ~(1U << read->operands[read->stage->axis]->number), rest);
  if (depth > reader->rank) {
    tx_stage *across = tx_stage_reduce(graph, term->type, reader->combine, rest, reader->rank, depth, total);
    total = tx_read(graph, tx_placed_like(across, reader), reader->domain);
  }
  tx_become_map(graph, reader, total);
}

static void sink(tx_graph *graph, const tx_use *use) {
  tx_stage *reader = use->reader;
  const tx_stage *stack = use->read->stage;
  tx_loop *loop = stack->loop;
  tx_expr body = reader->body, index = index_of_round(graph, reader, use->read),
          round = tx_position_of(graph, loop, tx_round_of(graph, loop), stack->is_reversed);
  tx_exprs reads = tx_stage_reads(graph, reader);
  TX_EACH (read, reads)
    if (is_stack_of((*read)->stage, loop))
      body = tx_substitute(graph, body, read,
                           (tx_expr[]){read_without_round(graph, (*read)->stage->base, *read)}, 1);
  body = tx_substitute(graph, body, &index, &round, 1);
  if (index->number >= reader->rank)
    accumulate(graph, reader, use->read, body);
  else
    stack_slices(graph, reader, stack, (int)index->number, body);
}

static void read_final_value(tx_graph *graph, const tx_use *use) {
  tx_stage *stack = use->read->stage, *slice = stack->base;
  tx_stage *first = tx_stage_map(graph, slice->type, tx_indices_of_shape(graph, slice), slice->rank,
                                 tx_zero(graph, slice->type));
  tx_stage *final = tx_carry_on(graph, tx_carry(graph, stack->loop, tx_placed_like(first, stack)), slice);
  tx_expr value = read_without_round(graph, final, use->read);
  tx_stage_rewrite(graph, use->reader, tx_substitute_node, &(tx_substitution){&use->read, &value, 1});
}

// Returns whether the stack is no longer needed.
static bool dissolve(tx_graph *graph, const tx_stage *stack, const tx_usage *usage) {
  const bool *depends = find_dependents(graph, stack->loop);
  bool *sinks = TX_NEW_ARRAY(graph->context, bool, usage->uses.count);
  for (int k = 0; k < usage->uses.count; k++) {
    const tx_use *use = &usage->uses.items[k];
    sinks[k] = use->read && can_sink(graph, use, depends);
    if (!sinks[k] && !(use->read && reads_last_round(graph, use->read)))
      return false;
  }
  for (int k = 0; k < usage->uses.count; k++) {
    const tx_use *use = &usage->uses.items[k];
    if (!sinks[k])
      read_final_value(graph, use);
    else if (k == 0 || use->reader != use[-1].reader)
      sink(graph, use);
  }
  return true;
}

// ---- Stacks that are stored anyway

// That spares one reading of the stack. Where chains are few or the rounds contiguous, it could keep those
// from running in parallel. A narrow stack is rounded for its other readers.
static bool sink_reduction(tx_graph *graph, const tx_stage *stack, const tx_usage *usage) {
  if (!tx_is_at_least(graph, (double)tx_stage_elements(stack->base), FEWEST_LINES) ||
      stack->axis == stack->rank - 1 || tx_is_narrow_float(stack->type))
    return false;
  const bool *depends = find_dependents(graph, stack->loop);
  TX_EACH (use, usage[stack->id].uses)
    if (use->read && use->reader->kind == TX_STAGE_REDUCE && can_sink(graph, use, depends)) {
      sink(graph, use);
      return true;
    }
  return false;
}

// What the rounds are given, as a derivative saves it, is what they leave, one round later.
static bool share_with_given(tx_graph *graph, tx_stage *stack) {
  tx_loop *loop = stack->loop;
  TX_EACH (exit, loop->exits) {
    tx_stage *given = *exit, *carried = given->base;
    if (!is_stack_of(given, loop) || given == stack || carried->loop != loop || !carried->twin ||
        carried->twin->base != stack->base || carried->type != stack->type || tx_is_narrow_float(stack->type))
      continue;
    tx_expr element = tx_read(graph, given, tx_indices_of_shape(graph, given)),
            round = tx_position_of(graph, loop, element->operands[given->axis], given->is_reversed),
            first = read_without_round(graph, carried->base, element),
            left = tx_read_stack(graph, stack, tx_plus(graph, round, -1), first->operands);
    first = carried->base->kind == TX_STAGE_MAP && tx_is_constant(carried->base->body) ? carried->base->body
                                                                                       : first;
    tx_become_map(graph, given, tx_select(graph, tx_below(graph, tx_integer(graph, 0), round), left, first));
    *exit = loop->exits.items[--loop->exits.count];
    return true;
  }
  return false;
}

static bool sink_one(tx_graph *graph, const tx_loop *loop) {
  const tx_usage *usage = tx_find_uses(graph);
  for (int k = 0; k < loop->exits.count; k++) {
    tx_stage *exit = loop->exits.items[k];
    if (!exit->twin && ((!usage[exit->id].is_result && dissolve(graph, exit, &usage[exit->id])) ||
                        sink_reduction(graph, exit, usage) || share_with_given(graph, exit)))
      return true;
  }
  return false;
}

void tx_sink_into_loops(tx_graph *graph) {
  enum { MOST_SUNK = 16 };
  for (int k = 0; k < graph->loops.count; k++) {
    const tx_loop *loop = graph->loops.items[k];
    bool is_chain = tx_is_counted(loop) && tx_has_chains(graph, loop);
    for (int sunk = 0; is_chain && sunk < MOST_SUNK && sink_one(graph, loop); sunk++)
      tx_graph_prune(graph);
  }
}
