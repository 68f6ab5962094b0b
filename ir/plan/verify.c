// Follows the steps, and keeps track of which stage's value each buffer holds. A fault of ordering, of
// working in place or of sharing the scratch then shows as a read of a value that is not there, or not any
// more.
#include "ir/plan/verify.h"

typedef struct {
  const tx_plan *plan;
  tx_context *context;
  tx_map contents;                      // by buffer, the stage
  TX_VECTOR(const tx_buffer *) scratch; // those of the scratch that hold one
  int *launches;                        // by kernel
  const tx_loop *loop;                  // that the steps at hand are in
  bool is_repeated;                     // they have been followed before
} verifier;

static void require(const verifier *verifier, bool holds, const char *culprit, const char *complaint,
                    const tx_stage *stage) {
  if (!holds)
    TX_BUG(verifier->context, "in the plan, %s %s stage %d", culprit, complaint, stage->id);
}

static bool share_scratch(const tx_buffer *a, const tx_buffer *b) {
  return a->home == TX_HOME_SCRATCH && b->home == TX_HOME_SCRATCH &&
         TX_MAX(a->offset, b->offset) < TX_MIN(a->offset + a->bytes, b->offset + b->bytes);
}

// A parameter or a table is there until something is written over it.
static void verify_present(const verifier *verifier, const char *reader, const tx_stage *stage) {
  const tx_buffer *buffer = verifier->plan->buffers[stage->id];
  require(verifier, buffer, reader, "finds no memory for", stage);
  const tx_stage *content = tx_map_get(&verifier->contents, buffer);
  require(verifier, content == stage || (!content && !stage->body && !stage->loop) || buffer->bytes == 0,
          reader, "does not find the value of", stage);
}

// Those that `written` overlaps lose their values; without it, all do.
static void evict(verifier *verifier, const tx_buffer *written) {
  int kept = 0;
  TX_EACH (buffer, verifier->scratch)
    if (!written || *buffer == written || share_scratch(*buffer, written))
      tx_map_put(verifier->context, &verifier->contents, *buffer, NULL);
    else
      verifier->scratch.items[kept++] = *buffer;
  verifier->scratch.count = kept;
}

static void verify_store(verifier *verifier, const tx_kernel *kernel, const tx_stage *stage) {
  const tx_plan *plan = verifier->plan;
  const tx_buffer *buffer = plan->buffers[stage->id];
  require(verifier, buffer, kernel->name, "finds no memory for", stage);
  if (tx_map_get(&verifier->contents, buffer) == stage) // one of several stores
    return;
  if (stage->base && !stage->base->is_blank) {
    verify_present(verifier, kernel->name, stage->base);
    require(verifier, plan->buffers[stage->base->id] == buffer, kernel->name, "updates a copy of",
            stage->base);
  }
  bool is_private = buffer->home == TX_HOME_SCRATCH || buffer->home == TX_HOME_PREPACKED;
  require(verifier, tx_is_one_time(kernel) ? is_private : !tx_is_read_only(plan, buffer), kernel->name,
          "may not write where it stores", stage);
  size_t room = buffer->home == TX_HOME_SCRATCH ? plan->scratch_bytes : plan->prepacked_bytes;
  require(verifier, !is_private || buffer->offset + buffer->bytes <= room, kernel->name, "has no room for",
          stage);
  if (buffer->home == TX_HOME_SCRATCH) {
    evict(verifier, buffer);
    TX_PUSH(verifier->context, verifier->scratch, buffer);
  }
  tx_map_put(verifier->context, &verifier->contents, buffer, stage);
}

// The members of a batch run in no order, so none may read where another writes.
static void verify_members(const verifier *verifier, const tx_kernel *batch) {
  const tx_plan *plan = verifier->plan;
  tx_map writers = {0}; // by buffer
  TX_EACH (member, batch->members)
    TX_EACH (store, member->kernel->stores)
      tx_map_put(verifier->context, &writers, plan->buffers[store->stage->id], member);
  TX_EACH (member, batch->members) {
    tx_exprs nodes = tx_kernel_nodes(plan->graph, member->kernel);
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_LOAD) {
        const tx_member *writer = tx_map_get(&writers, plan->buffers[(*node)->stage->id]);
        require(verifier, !writer || writer == member, member->kernel->name, "races with its batch for",
                (*node)->stage);
      }
  }
}

// One kernel may store several parts of a tensor.
static bool is_filled_further(const verifier *verifier, const tx_stage *part) {
  const tx_stage *content = tx_map_get(&verifier->contents, verifier->plan->buffers[part->id]);
  while (content && content->is_part && content->base != part)
    content = content->base;
  return content && content->is_part;
}

static void verify_kernel(verifier *verifier, const tx_kernel *kernel);

// What is not stored after the last is lost.
static void verify_phases(verifier *verifier, const tx_phases *phases) {
  TX_EACH (phase, phases->kernels)
    verify_kernel(verifier, *phase);
  TX_EACH (held, phases->held)
    if (held->is_written && !held->is_stored)
      tx_map_put(verifier->context, &verifier->contents, verifier->plan->buffers[held->stage->id], NULL);
}

static void verify_kernel(verifier *verifier, const tx_kernel *kernel) {
  if (kernel->phases) {
    verify_phases(verifier, kernel->phases);
    return;
  }
  verify_members(verifier, kernel);
  tx_exprs nodes = tx_kernel_nodes(verifier->plan->graph, kernel);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD)
      verify_present(verifier, kernel->name, (*node)->stage);
  TX_EACH (store, kernel->stores)
    verify_store(verifier, kernel, store->stage);
  // Its loads and stores are in no order, so it may replace a value in place, but evict none that it uses.
  TX_EACH (store, kernel->stores)
    if (!is_filled_further(verifier, store->stage))
      verify_present(verifier, kernel->name, store->stage);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD &&
        !tx_map_get(&verifier->contents, verifier->plan->buffers[(*node)->stage->id]))
      verify_present(verifier, kernel->name, (*node)->stage);
}

static void verify_steps(verifier *verifier, tx_steps steps, tx_exprs conditions);

// A mark takes its value in the memory of the stage that has it so far.
static void hand_on(verifier *verifier, const tx_stage *from, const tx_stage *mark) {
  const tx_buffer *buffer = verifier->plan->buffers[mark->id];
  if (from->is_blank) {
    evict(verifier, buffer);
    TX_PUSH(verifier->context, verifier->scratch, buffer);
  } else if (buffer->bytes > 0) {
    verify_present(verifier, "a loop", from);
    require(verifier, verifier->plan->buffers[from->id] == buffer, "a loop", "looks elsewhere for", from);
  }
  tx_map_put(verifier->context, &verifier->contents, buffer, mark);
}

// The second round shows what the first has overwritten.
static void verify_loop(verifier *verifier, const tx_step *step) {
  const tx_loop *loop = step->loop;
  bool is_repeated = verifier->is_repeated;
  TX_EACH (exit, loop->exits)
    hand_on(verifier, (*exit)->twin->base, (*exit)->twin);
  verifier->loop = loop;
  for (int round = 0; round < (is_repeated ? 1 : 2); round++) {
    verifier->is_repeated |= round > 0;
    if (loop->counter->base)
      verify_present(verifier, "a loop", loop->counter->base);
    verify_steps(verifier, step->body, (tx_exprs){0});
    TX_EACH (exit, loop->exits)
      hand_on(verifier, (*exit)->base, (*exit)->twin);
  }
  verifier->is_repeated = is_repeated;
  verifier->loop = loop->parent;
  TX_EACH (exit, loop->exits)
    hand_on(verifier, (*exit)->twin, *exit);
}

static void verify_steps(verifier *verifier, tx_steps steps, tx_exprs conditions) {
  const tx_plan *plan = verifier->plan;
  tx_exprs tested = tx_nodes(plan->graph, conditions.items, conditions.count);
  TX_EACH (step, steps) {
    TX_EACH (node, tested)
      if ((*node)->op == TX_OP_READ)
        verify_present(verifier, "a branch", (*node)->stage);
      else if ((*node)->op == TX_OP_COUNTER &&
               !tx_is_within(verifier->loop, plan->graph->loops.items[(*node)->number]))
        TX_BUG(verifier->context, "in the plan, a branch tests the counter of a loop that it is not in");
    switch (step->kind) {
    case TX_STEP_KERNEL:
      verifier->launches[step->kernel] += !verifier->is_repeated;
      verify_kernel(verifier, plan->kernels.items[step->kernel]);
      break;
    case TX_STEP_BRANCH: verify_steps(verifier, step->body, step->conditions); break;
    case TX_STEP_LOOP: verify_loop(verifier, step); break;
    }
  }
}

static void verify_result(const verifier *verifier, int number) {
  const tx_result *result = &verifier->plan->graph->results.items[number];
  verify_present(verifier, "the caller", result->stage);
  const tx_buffer *buffer = verifier->plan->buffers[result->stage->id];
  bool is_there = result->state < 0 ? buffer->home == TX_HOME_OUTPUT && buffer->number == number
                                    : buffer->home == TX_HOME_PARAMETER && buffer->number == result->state;
  require(verifier, is_there || buffer->bytes == 0, "the caller", "looks elsewhere for", result->stage);
}

void tx_verify_plan(const tx_plan *plan) {
  tx_context *context = plan->graph->context;
  verifier verifier = {plan, context, .launches = TX_NEW_ARRAY(context, int, plan->kernels.count)};
  verify_steps(&verifier, plan->prepack, (tx_exprs){0});
  evict(&verifier, NULL); // a run finds only what was prepacked
  verify_steps(&verifier, plan->run, (tx_exprs){0});
  for (int k = 0; k < plan->graph->results.count; k++)
    verify_result(&verifier, k);
  for (int k = 0; k < plan->kernels.count; k++)
    if (verifier.launches[k] != 1)
      TX_BUG(context, "the plan launches %s %d times", plan->kernels.items[k]->name, verifier.launches[k]);
}
