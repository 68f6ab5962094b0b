// Chains two products through the reductions between them. It starts from any sum of products and follows it
// through maps to the reductions that read it. If one of those is a second product, and the others are a
// maximum and sums of the same weights, all can be carried along one sweep over the keys (ir/attention.h).
#include "passes/attention/joint.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum { MOST_REDUCTIONS = 8 };

typedef struct {
  tx_joint joint;
  const tx_map *usage; // by stage, from before the pass
  tx_weighing weighings[MOST_REDUCTIONS];
  int count, last; // of reductions, and the highest id among them
} finder;

static bool reduces_one_index(const tx_stage *stage) {
  return stage->kind == TX_STAGE_REDUCE && stage->depth == stage->rank + 1 && tx_is_float(stage->type) &&
         (stage->combine == TX_COMBINE_SUM || stage->combine == TX_COMBINE_MAX);
}

// False if there are too many, as along a residual stream.
static bool gather_readers(finder *finder, const tx_stage *stage) {
  tx_joint *joint = &finder->joint;
  const tx_usage *usage = tx_map_get(finder->usage, stage);
  joint->is_needed_whole |= usage->is_result;
  TX_EACH (use, usage->uses) {
    tx_stage *reader = use->reader;
    joint->is_widened |=
        stage == joint->dots && !(tx_is_narrow_float(stage->type) && tx_is_narrow_float(reader->type));
    bool is_known = tx_map_get(&joint->family, reader);
    for (int k = 0; k < finder->count; k++)
      is_known |= finder->weighings[k].stage == reader;
    if (is_known)
      continue;
    if (reader->kind == TX_STAGE_MAP) {
      tx_map_put(joint->graph->context, &joint->family, reader, reader);
      if (joint->family.count > TX_MOST_JOINED_MAPS || !gather_readers(finder, reader))
        return false;
    } else if (reduces_one_index(reader)) {
      if (finder->count == MOST_REDUCTIONS)
        return false;
      finder->weighings[finder->count++].stage = reader;
      finder->last = TX_MAX(finder->last, reader->id);
    } else {
      joint->is_needed_whole = true;
    }
  }
  return true;
}

static bool reads_downstream(const tx_joint *joint, const tx_stage *stage) {
  tx_trace *trace = &joint->traces->items[stage->id];
  if (trace->stage != stage || trace->body != stage->body)
    *trace = (tx_trace){stage, stage->body, tx_stage_inputs(joint->graph, stage), NULL};
  TX_EACH (input, trace->inputs)
    if (tx_is_downstream(joint, *input))
      return true;
  return false;
}

// An earlier attention is one stage, so all its results need what it does.
static void mark_downstream(finder *finder) {
  tx_joint *joint = &finder->joint;
  while (joint->traces->count < joint->graph->stages.count)
    TX_PUSH(joint->graph->context, *joint->traces, (tx_trace){0});
  joint->traces->items[joint->dots->id].dots = joint->dots;
  for (int id = joint->dots->id + 1; id <= finder->last; id++) {
    const tx_stage *stage = tx_outermost(joint->graph->stages.items[id]);
    if (stage->id == id && reads_downstream(joint, stage))
      joint->traces->items[id].dots = joint->dots;
  }
}

// The new stages go after all that they may read, and before all that needs the dots.
static void move_into_place(const finder *finder, int first_new) {
  tx_graph *graph = finder->joint.graph;
  tx_stage **stages = graph->stages.items;
  tx_stages moved = {0};
  int next = finder->joint.dots->id, added = graph->stages.count - first_new;
  for (int k = first_new; k < graph->stages.count; k++)
    TX_PUSH(graph->context, moved, stages[k]);
  for (int k = next; k <= finder->last; k++)
    if (tx_is_downstream(&finder->joint, stages[k]))
      TX_PUSH(graph->context, moved, stages[k]);
    else
      stages[next++] = stages[k];
  for (int k = first_new - 1; k > finder->last; k--)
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
static bool has_softmax(const finder *finder, const tx_weighing *mixing) {
  for (int k = 0; k < finder->count; k++)
    if (mixing->power && finder->weighings[k].power && !finder->weighings[k].values)
      return true;
  return false;
}

// Two products with no softmax between them are seldom meant as attention, so those get no remark.
static bool fuse_attention(finder *finder) {
  tx_joint *joint = &finder->joint;
  if (!gather_readers(finder, joint->dots))
    return false;
  mark_downstream(finder);
  const tx_weighing *mixing = NULL;
  for (tx_weighing *weighing = finder->weighings; weighing < finder->weighings + finder->count; weighing++)
    if (!tx_understand_term(joint, weighing))
      joint->is_needed_whole = true;
    else if (weighing->values)
      mixing = weighing;
  if (!mixing)
    return false;
  int first_new = joint->graph->stages.count;
  const char *refusal = tx_try_attention(joint, finder->weighings, finder->count, mixing);
  if (!refusal)
    move_into_place(finder, first_new);
  else if (has_softmax(finder, mixing))
    tx_note_refusal(joint->graph, mixing->stage->span,
                    tx_format(joint->graph->context, "this attention is not one kernel, since %s", refusal));
  return !refusal;
}

void tx_fuse_attention(tx_graph *graph, const tx_variant *variant) {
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
    if (!fuse_attention(
            &(finder){.joint = {.graph = graph, .variant = variant, .dots = *stage, .traces = &traces},
                      .usage = &usage}))
      graph->recomputed.count = recomputed;
  }
}
