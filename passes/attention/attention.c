// Fuses two products through the reductions between them. It starts from any sum of products and follows it
// through maps to the reductions that read it. If one of those is a second product, and the others are a
// maximum and sums of the same weights, all can be carried along one pass over the keys (ir/attention.h).
#include "passes/attention/match.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum { MOST_REDUCTIONS = 8 };

static bool reduces_one_index(const tx_stage *stage) {
  return stage->kind == TX_STAGE_REDUCE && stage->depth == stage->rank + 1 && tx_is_float(stage->type) &&
         (stage->combine == TX_COMBINE_SUM || stage->combine == TX_COMBINE_MAX);
}

static void add_gradient(tx_attention_match *match, tx_stage *stage) {
  TX_EACH (gradient, match->gradients)
    if (gradient->stage == stage)
      return;
  TX_PUSH(match->graph->context, match->gradients, (tx_pair_gradient){.stage = stage});
  match->last = TX_MAX(match->last, stage->id);
}

// Within a backward pass, two products may be joined as in any other.
static bool is_gradient(const tx_attention_match *match, const tx_stage *stage) {
  return stage->is_derived && !match->scores->is_derived;
}

static bool gather_readers(tx_attention_match *match, tx_stage *stage);

static bool gather_reader(tx_attention_match *match, tx_stage *reader) {
  bool is_known = tx_map_get(&match->between, reader) || tx_is_pair_liveness(match, reader);
  TX_EACH (reduction, match->reductions)
    is_known |= reduction->stage == reader;
  if (is_known)
    return true;
  if (reader->length)
    return false;
  if (reader->kind == TX_STAGE_MAP) {
    tx_map_put(match->graph->context, &match->between, reader, reader);
    return match->between.count <= TX_MOST_JOINED_MAPS && gather_readers(match, reader);
  }
  if (reduces_one_index(reader) && !is_gradient(match, reader)) {
    TX_PUSH(match->graph->context, match->reductions, (tx_key_reduction){.stage = reader});
    match->last = TX_MAX(match->last, reader->id);
  } else if (reader->is_derived) {
    add_gradient(match, reader);
  } else {
    match->is_needed_whole = true;
  }
  return match->reductions.count <= MOST_REDUCTIONS;
}

// False if there are too many, as along a residual stream. A gradient ends where the program takes it up.
static bool gather_readers(tx_attention_match *match, tx_stage *stage) {
  const tx_usage *usage = tx_map_get(match->usage, stage);
  if (usage->is_result && is_gradient(match, stage))
    add_gradient(match, stage);
  else
    match->is_needed_whole |= usage->is_result;
  TX_EACH (use, usage->uses) {
    tx_stage *reader = use->reader;
    match->is_widened |= stage == match->scores && !is_gradient(match, reader) &&
                         !(tx_is_narrow_float(stage->type) && tx_is_narrow_float(reader->type));
    bool crosses_loop = reader->loop || reader->runs_in != match->scores->runs_in;
    if (is_gradient(match, stage) && (!reader->is_derived || !use->read || crosses_loop))
      add_gradient(match, stage);
    else if (crosses_loop)
      match->is_needed_whole = true;
    else if (!gather_reader(match, reader))
      return false;
  }
  return true;
}

static bool reads_downstream(const tx_attention_match *match, const tx_stage *stage) {
  tx_trace *trace = &match->traces->items[stage->id];
  if (trace->stage != stage || trace->body != stage->body)
    *trace = (tx_trace){stage, stage->body, tx_stage_inputs(match->graph, stage), NULL};
  TX_EACH (input, trace->inputs)
    if (tx_is_downstream(match, *input))
      return true;
  return false;
}

// An earlier attention is one stage, so all its results need what it does.
static void mark_downstream(tx_attention_match *match) {
  while (match->traces->count < match->graph->stages.count)
    TX_PUSH(match->graph->context, *match->traces, (tx_trace){0});
  match->traces->items[match->scores->id].scores = match->scores;
  for (int id = match->scores->id + 1; id <= match->last; id++) {
    const tx_stage *stage = tx_outermost(match->graph->stages.items[id]);
    if (stage->id == id && reads_downstream(match, stage))
      match->traces->items[id].scores = match->scores;
  }
}

// The new stages go after all that they may read, and before all that needs the scores.
static void move_into_place(const tx_attention_match *match, int first_new) {
  tx_graph *graph = match->graph;
  tx_stage **stages = graph->stages.items;
  tx_stages moved = {0};
  int next = match->scores->id, added = graph->stages.count - first_new;
  for (int k = first_new; k < graph->stages.count; k++)
    TX_PUSH(graph->context, moved, stages[k]);
  for (int k = next; k <= match->last; k++)
    if (tx_is_downstream(match, stages[k]))
      TX_PUSH(graph->context, moved, stages[k]);
    else
      stages[next++] = stages[k];
  for (int k = first_new - 1; k > match->last; k--)
    stages[k + added] = stages[k];
  TX_EACH (stage, moved)
    stages[next++] = *stage;
  for (int k = 0; k < graph->stages.count; k++) {
    stages[k]->id = k;
    tx_outermost(stages[k])->id = k;
  }
}

// Exponentials weigh the values, and are added up too. A norm between two layers is not that, nor an
// activation, nor the gradient of a cross entropy.
static bool has_softmax(const tx_attention_match *match) {
  TX_EACH (reduction, match->reductions)
    if (match->output->power && reduction->power && !reduction->values)
      return true;
  return false;
}

// A gradient that is no reduction over the keys may still be a part of the backward pass.
static void match_reductions(tx_attention_match *match) {
  int kept = 0;
  TX_EACH (reduction, match->reductions)
    if (tx_match_term(match, reduction)) {
      match->reductions.items[kept++] = *reduction;
    } else if (reduction->stage->is_derived) {
      add_gradient(match, reduction->stage);
    } else {
      match->is_needed_whole = true;
    }
  match->reductions.count = kept;
}

// Two products with no softmax between them are seldom meant as attention, so those get no remark.
static bool fuse_attention(tx_attention_match *match) {
  tx_graph *graph = match->graph;
  int first_new = graph->stages.count;
  if (!gather_readers(match, match->scores))
    return false;
  mark_downstream(match);
  match_reductions(match);
  if (match->reductions.count == 0)
    return false;
  match->is_needed_whole |= !tx_match_gradients(match);
  match->output = tx_find_output(match);
  if (!match->output)
    return false;
  const char *refusal = tx_try_attention(match);
  if (refusal && has_softmax(match))
    tx_note_refusal(
        graph, (tx_refusal){match->output->stage->span,
                            tx_format(graph->context, "this attention is not one kernel, since %s", refusal),
                            tx_stage_size(match->scores)});
  if (refusal)
    return false;
  if (match->gradients.count > 0 || match->weight_gradients)
    tx_restore_order(graph);
  else
    move_into_place(match, first_new);
  return true;
}

void tx_fuse_attention(tx_graph *graph, const tx_variant *variant) {
  tx_separate_pair_products(graph);
  const tx_usage *uses = tx_find_uses(graph);
  tx_map usage = {0};
  tx_traces traces = {0};
  tx_stages stages = graph->stages;
  TX_UNSHARE(graph->context, stages);
  TX_EACH (stage, stages)
    tx_map_put(graph->context, &usage, *stage, &uses[(*stage)->id]);
  TX_EACH (stage, stages) {
    if (!reduces_one_index(*stage) || (*stage)->combine != TX_COMBINE_SUM)
      continue;
    int recomputed = graph->recomputed.count;
    if (!fuse_attention(&(tx_attention_match){
            .graph = graph, .variant = variant, .usage = &usage, .scores = *stage, .traces = &traces}))
      graph->recomputed.count = recomputed;
  }
}
