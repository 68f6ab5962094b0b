// chain: a thread loads its carried values, runs all rounds, and stores them. A fragment's steps are rounds,
// so the loads of several are in flight before the first is needed. Its lanes are chains, or rounds too.
#include "passes/schedule/chain.h"
#include "codegen/partial.h"
#include "ir/affine.h"

// A carried value in registers: `name[lane]` is what a round is given.
typedef struct {
  const tx_stage *carried;
  bool is_needed_after;
  tx_kernel_store store; // of what the round leaves
  tx_expr variable;
  const char *name, *next; // the second is the text of where that goes
} held_value;

typedef struct {
  tx_emitter *emitter;
  const tx_chain_params *params;
  const tx_loop *loop;
  TX_VECTOR(held_value) held;
  tx_fragment chains;    // a thread's own, in no round
  tx_expr leads;         // whether it makes the stores of its row
  tx_expr round, exists; // the one at hand, and whether the loop has it
} chain_emitter;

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
  c->leads = tx_and(graph, c->chains.row_valid, tx_below(graph, vector, tx_integer(graph, 1)));
}

static const char *lane_text(const tx_fragment *fragment) {
  return tx_loop_of(fragment->lane) ? "lane" : "0";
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
  TX_LINE(emitter, "%s[%s] = %s;", held.name, lane_text(&c->chains), value);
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

static tx_expr in_round(void *state, tx_expr original, tx_expr node) {
  const chain_emitter *c = state;
  if (original->op == TX_OP_COUNTER && original->number == c->loop->number)
    return c->round;
  if (original->op != TX_OP_LOAD || node->op != TX_OP_LOAD)
    return node;
  if (held_for(c, node->stage))
    return held_for(c, node->stage)->variable;
  tx_graph *graph = c->emitter->graph;
  const tx_expr *parts = node->operands;
  return node == original
             ? node
             : tx_load(graph, node->stage, parts[0], tx_and(graph, c->exists, parts[1]), 1, parts[3]);
}

// The kernel of one round. What it leaves for the next goes into `nexts`, and is not stored.
static tx_kernel round_kernel(chain_emitter *c, const tx_fragment *fragment, tx_exprs *nexts) {
  tx_emitter *emitter = c->emitter;
  tx_kernel round = *emitter->kernel;
  round.carried.count = 0;
  tx_kernel_rewrite(emitter->graph, &round, in_round, c);
  int kept = 0;
  TX_EACH (store, round.stores)
    if (held_for(c, store->stage))
      nexts->items[held_for(c, store->stage) - c->held.items] = tx_expr_on(emitter, fragment, store->value);
    else
      round.stores.items[kept++] = *store;
  round.stores.count = kept;
  return round;
}

static void fetch_ahead(const chain_emitter *c, const tx_fragment *fragment, tx_exprs nexts) {
  tx_emitter *emitter = c->emitter;
  tx_kernel placed = tx_kernel_on(emitter, fragment);
  tx_exprs roots = tx_kernel_nodes(emitter->graph, &placed);
  TX_EACH (next, nexts)
    TX_PUSH(emitter->context, roots, *next);
  tx_fetch_loads(emitter, fragment, roots);
}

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

// `one` is the fragment at a single step.
static void run_round(const chain_emitter *c, const tx_fragment *one, tx_exprs nexts) {
  tx_emitter *emitter = c->emitter;
  tx_elements elements = {.fragment = one, .values = nexts};
  name_carried(c, lane_text(one), tx_loop_of(one->lane));
  if (c->params->threads_per_row) {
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
    TX_LINE(emitter, "%s[%s] = %s[%s + %d];", held->name, lane_text(&c->chains), held->name,
            lane_text(&c->chains), c->params->vector);
  tx_close(emitter);
  tx_close(emitter);
}

static tx_expr count_rounds(const chain_emitter *c) {
  tx_graph *graph = c->emitter->graph;
  tx_stage *count = c->loop->counter->base;
  if (!count)
    return c->loop->bound;
  tx_expr zero = tx_integer(graph, 0), value = tx_load(graph, count, zero, tx_boolean(graph, true), 1, zero);
  return tx_define_index(c->emitter, "rounds",
                         tx_min(graph, tx_binary(graph, TX_OP_MAX, value, zero), c->loop->bound));
}

static void run_rounds(chain_emitter *c) {
  tx_emitter *emitter = c->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *whole = emitter->kernel;
  const held_value *condition = held_for(c, c->loop->condition);
  int lanes = c->params->along_rounds ? c->params->vector : 1, unroll = condition ? 1 : c->params->unroll;
  tx_expr vectors = tx_quotient(graph, count_rounds(c), lanes),
          groups = tx_quotient_up(graph, vectors, unroll);
  tx_expr group = tx_open_range(emitter, "group", tx_integer(graph, 0), groups, 1);
  group = tx_named_index(emitter, tx_text(emitter, group), TX_MAX(groups->range.high, 1));
  if (condition)
    TX_LINE(emitter, "if (!%s[0]) break;", condition->name);
  tx_fragment fragment = c->chains, rounds = tx_new_fragment(emitter, unroll, lanes);
  fragment.step = rounds.step;
  fragment.lane = c->params->along_rounds ? rounds.lane : fragment.lane;
  tx_expr vector = tx_add(graph, tx_times(graph, group, unroll), rounds.step),
          exists =
              tx_is_multiple(vectors, unroll) ? tx_boolean(graph, true) : tx_below(graph, vector, vectors);
  c->exists = exists;
  c->round = tx_add(graph, tx_times(graph, vector, lanes), rounds.lane);
  fragment.valid = tx_and(graph, fragment.valid, exists);
  fragment.row_valid = tx_and(graph, fragment.row_valid, exists);
  tx_exprs nexts = {TX_NEW_ARRAY(emitter->context, tx_expr, c->held.count), c->held.count, c->held.count};
  tx_kernel round = round_kernel(c, &fragment, &nexts);
  emitter->kernel = &round;
  fetch_ahead(c, &fragment, nexts);
  tx_open_loop(emitter, fragment.step);
  tx_open_if(emitter, exists);
  fragment.step = tx_integer(graph, 0);
  run_round(c, &fragment, nexts);
  tx_close(emitter);
  tx_close(emitter);
  tx_close(emitter);
  emitter->kernel = whole;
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
  name_carried(c, lane_text(&c->chains), tx_loop_of(c->chains.lane));
  tx_emit_stores(emitter, &c->chains, 0);
  name_carried(c, "0", 0);
  tx_emit_row_stores(emitter, c->chains.row, NULL, c->leads);
  emitter->kernel = whole;
}

static void emit(tx_emitter *emitter) {
  chain_emitter c = {emitter, emitter->params, .loop = emitter->kernel->loop};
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
