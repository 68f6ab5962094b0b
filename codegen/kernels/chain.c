// chain: a thread loads its carried values, runs all rounds, and stores them. A fragment's steps are rounds,
// so the loads of several are in flight before the first is needed. Its lanes are chains, or rounds too.
#include "passes/schedule/chain.h"
#include "codegen/c_expr.h"
#include "codegen/partial.h"
#include "ir/affine.h"

// A carried value in registers: `name[lane]` is what a round is given.
typedef struct {
  const tx_stage *carried;
  bool is_needed_after;
  tx_kernel_store store; // of what the round leaves
  tx_expr variable, first;
  const char *name, *next; // the second is the text of where that goes
} held_value;

typedef struct {
  tx_emitter *emitter;
  const tx_chain_params *params;
  const tx_loop *loop;
  TX_VECTOR(held_value) held;
  tx_fragment chains;    // a thread's own, in no round
  tx_expr member, leads; // its place among the threads of its row, and whether it is the first
} chain_emitter;

// The rounds whose loads are issued together.
typedef struct {
  const chain_emitter *c;
  tx_fragment fragment;
  tx_expr round, exists; // the one at hand, and whether the loop has it
  tx_kernel kernel;      // in that round, without the stores of carried values
  tx_exprs nexts;        // what those would store, placed on the fragment
  tx_exprs roots;        // all that is computed, likewise
} round_group;

static void place_chains(chain_emitter *c) {
  tx_emitter *emitter = c->emitter;
  tx_graph *graph = emitter->graph;
  const tx_chain_params *params = c->params;
  int lanes = params->along_rounds ? 1 : params->vector, team = params->threads_per_row;
  tx_expr zero = tx_integer(graph, 0),
          threads = team ? tx_times(graph, tx_extent(emitter->kernel->row), team)
                         : tx_quotient(graph, tx_extent(emitter->kernel->column), lanes);
  tx_set_blocks(emitter, tx_quotient_up(graph, threads, params->threads));
  tx_expr own = tx_add(graph, tx_times(graph, emitter->block, params->threads), emitter->thread);
  tx_expr row = team ? tx_define_index(emitter, "row", tx_quotient(graph, own, team)) : zero,
          vector = tx_define_index(emitter, "vector", team ? tx_remainder(graph, own, team) : own);
  c->chains = tx_new_fragment(emitter, 1, lanes);
  tx_place_fragment(emitter, &c->chains, row, tx_times(graph, vector, lanes), false);
  c->member = vector;
  c->leads = tx_and(graph, c->chains.row_valid, tx_below(graph, vector, tx_integer(graph, 1)));
}

static void load_carried(chain_emitter *c, const tx_carried_value *carried) {
  tx_emitter *emitter = c->emitter;
  tx_graph *graph = emitter->graph;
  const tx_stage *final = carried->final;
  tx_kernel_store store = *tx_carried_store(emitter->kernel, final);
  held_value held = {final->twin,
                     carried->is_needed_after,
                     store,
                     tx_variable(graph, store.value->type),
                     carried->first,
                     tx_users_name(emitter, final->name, "carried"),
                     NULL};
  bool along_rounds = c->params->along_rounds;
  TX_LINE(emitter, "%s %s[%d];", tx_cuda_type(store.value->type), held.name,
          c->params->vector * (along_rounds ? 1 : 2) + along_rounds);
  held.next = tx_format(emitter->context, "%s[%s + %d]", held.name, c->params->vector > 1 ? "lane" : "0",
                        along_rounds ? 1 : c->params->vector);
  tx_expr first = tx_expr_on(emitter, &c->chains, carried->first);
  tx_open_loop(emitter, c->chains.lane);
  const char *value = tx_text(emitter, first);
  TX_LINE(emitter, "%s[%s] = %s;", held.name, tx_lane_text(&c->chains), value);
  tx_close(emitter);
  TX_PUSH(emitter->context, c->held, held);
}

static void name_carried(const chain_emitter *c, const char *lane, unsigned loops) {
  TX_EACH (held, c->held)
    tx_name_as(c->emitter, held->variable, tx_format(c->emitter->context, "%s[%s]", held->name, lane), loops);
}

static const held_value *held_for(const chain_emitter *c, const tx_stage *stage) {
  TX_EACH (held, c->held)
    if (held->carried == stage || held->store.stage == stage)
      return held;
  return NULL;
}

// As in `h[t - 1] ?? 0`. The CUDA compiler would make a branch of it, which splits the group.
static bool only_supplies_first(const chain_emitter *c, tx_expr node) {
  tx_graph *graph = c->emitter->graph;
  const held_value *held = node->op == TX_OP_SELECT && node->operands[1]->op == TX_OP_LOAD
                               ? held_for(c, node->operands[1]->stage)
                               : NULL;
  return held && tx_is_constant(held->first) && held->first == node->operands[2] &&
         node->operands[0] ==
             tx_below(graph, tx_integer(graph, 0), tx_counter(graph, c->loop->number, c->loop->bound));
}

static tx_expr in_round(void *state, tx_expr original, tx_expr node) {
  const round_group *group = state;
  const chain_emitter *c = group->c;
  if (original->op == TX_OP_COUNTER && original->number == c->loop->number)
    return group->round;
  if (only_supplies_first(c, original))
    return held_for(c, original->operands[1]->stage)->variable;
  if (original->op != TX_OP_LOAD || node->op != TX_OP_LOAD)
    return node;
  if (held_for(c, node->stage))
    return held_for(c, node->stage)->variable;
  tx_graph *graph = c->emitter->graph;
  const tx_expr *parts = node->operands;
  return node == original
             ? node
             : tx_load(graph, node->stage, parts[0], tx_and(graph, group->exists, parts[1]), 1, parts[3]);
}

// Fills in what follows from the group's kernel, its fragment and its round.
static round_group place_group(round_group group) {
  const chain_emitter *c = group.c;
  tx_emitter *emitter = c->emitter;
  const tx_kernel *whole = emitter->kernel;
  group.fragment.valid = tx_and(emitter->graph, group.fragment.valid, group.exists);
  group.fragment.row_valid = tx_and(emitter->graph, group.fragment.row_valid, group.exists);
  group.kernel.carried.count = 0;
  tx_kernel_rewrite(emitter->graph, &group.kernel, in_round, &group);
  group.nexts =
      (tx_exprs){TX_NEW_ARRAY(emitter->context, tx_expr, c->held.count), c->held.count, c->held.count};
  int kept = 0;
  TX_EACH (store, group.kernel.stores)
    if (held_for(c, store->stage))
      group.nexts.items[held_for(c, store->stage) - c->held.items] =
          tx_expr_on(emitter, &group.fragment, store->value);
    else
      group.kernel.stores.items[kept++] = *store;
  group.kernel.stores.count = kept;
  emitter->kernel = &group.kernel;
  tx_kernel placed = tx_kernel_on(emitter, &group.fragment);
  emitter->kernel = whole;
  group.roots = tx_kernel_nodes(emitter->graph, &placed);
  TX_EACH (next, group.nexts)
    if (*next)
      TX_PUSH(emitter->context, group.roots, *next);
  return group;
}

// So many steps from vector `first` on, of which those below `end` exist, or all if that is NULL.
static round_group group_at(const chain_emitter *c, tx_kernel kernel, tx_expr first, int steps, tx_expr end) {
  tx_graph *graph = c->emitter->graph;
  int lanes = c->params->along_rounds ? c->params->vector : 1;
  tx_fragment fragment = c->chains, rounds = tx_new_fragment(c->emitter, steps, lanes);
  fragment.step = rounds.step;
  fragment.lane = c->params->along_rounds ? rounds.lane : fragment.lane;
  tx_expr vector = tx_add(graph, first, rounds.step);
  return place_group((round_group){c, fragment, tx_add(graph, tx_times(graph, vector, lanes), rounds.lane),
                                   end ? tx_below(graph, vector, end) : tx_boolean(graph, true),
                                   .kernel = kernel});
}

// ---- One round

static void reduce_row(const chain_emitter *c, const tx_fragment *one) {
  tx_emitter *emitter = c->emitter;
  for (int pass = 0; pass < emitter->kernel->passes.plain; pass++) {
    tx_partial partial = tx_declare_partial(emitter, pass);
    tx_declare_total(emitter, &partial, "total", 0);
    tx_reduce_fragments(emitter, &partial, one, 1);
    if (partial.type)
      tx_merge_neighbours(emitter, &partial, c->params->threads_per_row);
    tx_finish_total(emitter, &partial);
  }
  tx_emit_row_stores(emitter, one->row, NULL, c->leads);
}

// `one` is the fragment at a single step. With `totals`, a row's reductions are left there unmerged.
static void run_round(const chain_emitter *c, const tx_fragment *one, tx_exprs nexts,
                      const tx_partial *totals) {
  tx_emitter *emitter = c->emitter;
  tx_elements elements = {.fragment = one, .values = nexts};
  name_carried(c, tx_lane_text(one), tx_loop_of(one->lane));
  if (totals) {
    tx_reduce_fragments(emitter, totals, one, 1);
  } else if (c->params->threads_per_row) {
    reduce_row(c, one);
  } else {
    tx_kernel placed = tx_kernel_on(emitter, one);
    tx_add_stores(emitter, &elements, &placed, 0);
  }
  tx_begin_elements(emitter, &elements);
  for (int k = 0; k < nexts.count; k++) {
    tx_dtype type = c->held.items[k].carried->type;
    const char *value =
        tx_text(emitter,
                tx_is_narrow_float(type) ? tx_convert(emitter->graph, nexts.items[k], type) : nexts.items[k]);
    TX_LINE(emitter, "%s = %s;", c->held.items[k].next, value);
  }
  tx_end_elements(emitter, &elements);
  tx_open_if(emitter, one->valid);
  tx_open_loop(emitter, c->chains.lane);
  TX_EACH (held, c->held)
    TX_LINE(emitter, "%s[%s] = %s[%s + %d];", held->name, tx_lane_text(&c->chains), held->name,
            tx_lane_text(&c->chains), c->params->vector);
  tx_close(emitter);
  tx_close(emitter);
}

static void run_group(const round_group *group, const tx_partial *totals) {
  tx_emitter *emitter = group->c->emitter;
  const tx_kernel *whole = emitter->kernel;
  tx_fragment one = group->fragment;
  emitter->kernel = &group->kernel;
  tx_map fetched = tx_fetch_loads(emitter, &one, group->roots);
  if (fetched.count > 0 ||
      group->c->params->loads_ahead) // or the assembler may put them off until they are needed
    TX_LINE(emitter, "keep_order();");
  tx_open_loop(emitter, one.step);
  tx_open_if(emitter, group->exists);
  one.step = tx_integer(emitter->graph, 0);
  run_round(group->c, &one, group->nexts, totals);
  tx_close(emitter);
  tx_close(emitter);
  emitter->kernel = whole;
}

// ---- Rounds that are dealt to the threads of a row, to be finished

static int count_finishers(const chain_emitter *c) {
  return TX_MIN(c->params->threads_per_row, c->params->unroll);
}

static tx_kernel part_of_kernel(const chain_emitter *c, bool per_row) {
  tx_kernel part = *c->emitter->kernel;
  TX_UNSHARE(c->emitter->context, part.stores);
  part.stores.count = 0;
  TX_EACH (store, c->emitter->kernel->stores)
    if (store->per_row == per_row)
      part.stores.items[part.stores.count++] = *store;
  part.reductions.count = per_row ? 0 : part.reductions.count;
  return part;
}

static round_group dealt_rounds(const chain_emitter *c, tx_expr first) {
  tx_graph *graph = c->emitter->graph;
  int finishers = count_finishers(c);
  tx_fragment fragment = tx_new_fragment(c->emitter, c->params->unroll / finishers, 1);
  fragment.row = c->chains.row;
  fragment.valid = fragment.row_valid =
      tx_and(graph, c->chains.row_valid, tx_below(graph, c->member, tx_integer(graph, finishers)));
  tx_expr own =
      tx_add(graph, tx_times(graph, fragment.step, finishers), tx_remainder(graph, c->member, finishers));
  return place_group((round_group){c, fragment, tx_add(graph, first, own), tx_boolean(graph, true),
                                   .kernel = part_of_kernel(c, true)});
}

static void run_and_deal(const round_group *group, const round_group *dealt) {
  const chain_emitter *c = group->c;
  tx_emitter *emitter = c->emitter;
  const tx_kernel *whole = emitter->kernel;
  tx_partial partial = tx_declare_partial(emitter, 0);
  tx_fetch_loads(emitter, &dealt->fragment, dealt->roots);
  TX_LINE(emitter, "%s totals[%d];", partial.type, c->params->unroll);
  partial.total = "totals[step]";
  run_group(group, &partial);
  TX_LINE(emitter, "merge_and_deal<%d>(totals);", c->params->threads_per_row);
  unsigned loops = tx_loop_of(dealt->fragment.step);
  tx_bind_results(emitter, &partial,
                  loops ? tx_format(emitter->context, "totals[step * %d]", count_finishers(c)) : "totals[0]",
                  loops);
  emitter->kernel = &dealt->kernel;
  tx_emit_stores(emitter, &dealt->fragment, -1);
  emitter->kernel = whole;
}

// ---- Loads that are a group ahead

typedef struct {
  const tx_fragment *fragment;
  tx_expr load;
  unsigned loops;
  const char *place; // of its registers
} early_load;

typedef TX_VECTOR(early_load) early_loads;

// Issues the loads that a group makes where its `index` is `at`, and lists those that are in arrays.
static void fetch_at(const round_group *group, tx_expr index, tx_expr at, early_loads *loads) {
  tx_emitter *emitter = group->c->emitter;
  tx_exprs nodes = tx_nodes(emitter->graph, group->roots.items, group->roots.count), moved = nodes;
  TX_UNSHARE(emitter->context, moved);
  tx_rewrite(emitter->graph, moved.items, moved.count, tx_substitute_node,
             &(tx_substitution){&index, &at, 1});
  tx_map places = tx_fetch_loads(emitter, &group->fragment, moved);
  for (int k = 0; k < nodes.count; k++) {
    const char *place = moved.items[k] == nodes.items[k] ? NULL : tx_map_get(&places, moved.items[k]);
    unsigned loops = place ? tx_declaration_of(emitter, moved.items[k])->loops : 0;
    if (loops)
      TX_PUSH(emitter->context, *loads, (early_load){&group->fragment, nodes.items[k], loops, place});
  }
}

// `at` is C for a group's number.
static early_loads fetch_early(tx_emitter *emitter, const round_group *groups, int count, tx_expr index,
                               const char *at) {
  tx_expr other = tx_named_index(emitter, at, index->range.high + 1);
  early_loads loads = {0};
  for (int k = 0; k < count; k++)
    fetch_at(&groups[k], index, other, &loads);
  return loads;
}

static void hand_on(tx_emitter *emitter, const early_load *to, const early_load *from) {
  tx_expr none = tx_integer(emitter->graph, 0);
  tx_open_loop(emitter, to->loops & TX_LOOP_STEP ? to->fragment->step : none);
  tx_open_loop(emitter, to->loops & TX_LOOP_LANE ? to->fragment->lane : none);
  TX_LINE(emitter, "%s = %s;", to->place, from->place);
  tx_close(emitter);
  tx_close(emitter);
}

// ---- All rounds

static tx_expr count_rounds(const chain_emitter *c) {
  tx_graph *graph = c->emitter->graph;
  tx_stage *count = c->loop->counter->base;
  if (!count)
    return c->loop->bound;
  tx_expr zero = tx_integer(graph, 0), value = tx_load(graph, count, zero, tx_boolean(graph, true), 1, zero);
  return tx_define_index(c->emitter, "rounds",
                         tx_min(graph, tx_binary(graph, TX_OP_MAX, value, zero), c->loop->bound));
}

// The last group loads its own rounds again, which spares all of them a condition.
static void run_whole_groups(const chain_emitter *c, tx_expr count) {
  tx_emitter *emitter = c->emitter;
  tx_graph *graph = emitter->graph;
  const tx_chain_params *params = c->params;
  tx_expr index = tx_fresh_index(graph, tx_integer(graph, count->range.high)),
          first = tx_times(graph, index, params->unroll);
  round_group groups[2]; // the second is of the rounds that are dealt
  groups[0] = group_at(c, params->deals_rounds ? part_of_kernel(c, false) : *emitter->kernel, first,
                       params->unroll, NULL);
  if (params->deals_rounds)
    groups[1] = dealt_rounds(c, first);
  int early = params->loads_ahead ? 1 + params->deals_rounds : 0;
  early_loads held = fetch_early(emitter, groups, early, index, "0");
  TX_EACH (each, held)
    tx_name_as(emitter, each->load, tx_loaded_value(emitter, each->load, each->place), each->loops);
  const char *end = tx_text(emitter, count),
             *name = tx_text(emitter, tx_open_range(emitter, "group", tx_integer(graph, 0), count, 1));
  tx_name_as(emitter, index, name, 0);
  if (c->loop->condition)
    TX_LINE(emitter, "if (!%s[0]) break;", held_for(c, c->loop->condition)->name);
  if (early)
    TX_LINE(emitter, "const auto ahead = %s + (%s + 1 < (%s));", name, name, end);
  early_loads ahead = fetch_early(emitter, groups, early, index, "ahead");
  if (params->deals_rounds)
    run_and_deal(&groups[0], &groups[1]);
  else
    run_group(&groups[0], NULL);
  if (early) // or the assembler may move the copies up, where they would wait for the loads
    TX_LINE(emitter, "keep_order();");
  for (int k = 0; k < held.count; k++)
    hand_on(emitter, &held.items[k], &ahead.items[k]);
  tx_close(emitter);
}

// What is left over has code of its own, so that no branch keeps the other rounds from overlapping.
static void run_rounds(const chain_emitter *c) {
  tx_emitter *emitter = c->emitter;
  tx_graph *graph = emitter->graph;
  int unroll = c->params->unroll;
  tx_expr vectors = tx_quotient(graph, count_rounds(c), c->params->along_rounds ? c->params->vector : 1),
          groups = tx_quotient(graph, vectors, unroll), rest = tx_remainder(graph, vectors, unroll);
  if (groups->range.high > 0) {
    tx_open_if(emitter, tx_below(graph, tx_integer(graph, 0), groups));
    run_whole_groups(c, groups);
    tx_close(emitter);
  }
  if (rest->range.high > 0) {
    round_group last =
        group_at(c, *emitter->kernel, tx_times(graph, groups, unroll), (int)rest->range.high, vectors);
    run_group(&last, NULL);
  }
}

static void store_carried(const chain_emitter *c) {
  tx_emitter *emitter = c->emitter;
  const tx_kernel *whole = emitter->kernel;
  tx_kernel last = {.row = whole->row, .column = whole->column};
  TX_EACH (held, c->held) {
    tx_kernel_store store = {held->store.stage, held->store.offset, held->store.wanted, held->variable,
                             .per_row = held->store.per_row};
    if (held->is_needed_after)
      TX_PUSH(emitter->context, last.stores, store);
  }
  emitter->kernel = &last;
  name_carried(c, tx_lane_text(&c->chains), tx_loop_of(c->chains.lane));
  tx_emit_stores(emitter, &c->chains, 0);
  name_carried(c, "0", 0);
  tx_emit_row_stores(emitter, c->chains.row, NULL, c->leads);
  emitter->kernel = whole;
}

// The CUDA compiler can then merge the loads of a group's rounds, where the lanes are chains.
static void note_runs_of_rounds(const chain_emitter *c) {
  tx_emitter *emitter = c->emitter;
  tx_access_analysis analysis = tx_analyze_accesses(emitter->graph, &emitter->plan->variant, emitter->kernel);
  TX_EACH (access, analysis.accesses)
    if (access->load && !analysis.variant->unaligned && tx_runs_along_rounds(&analysis, access))
      tx_map_put(emitter->context, &emitter->read_in_runs, access->stage, access->stage);
}

static void emit(tx_emitter *emitter) {
  chain_emitter c = {emitter, emitter->params, .loop = emitter->kernel->loop};
  note_runs_of_rounds(&c);
  place_chains(&c);
  tx_open_if(emitter, c.params->threads_per_row ? tx_boolean(emitter->graph, true) : c.chains.valid);
  if (!c.params->threads_per_row) // no shuffle waits for the thread
    c.chains.valid = tx_boolean(emitter->graph, true);
  TX_EACH (carried, emitter->kernel->carried)
    load_carried(&c, carried);
  run_rounds(&c);
  store_carried(&c);
  tx_close(emitter);
}

const tx_template tx_chain_template = {
    .name = "chain",
    .reason = "the loop's chains are independent, so they stay in registers",
    .takes_loops = true,
    .estimate = tx_estimate_chain,
    .list_schedules = tx_list_chain,
    .describe = tx_describe_chain,
    .emit = emit,
};
