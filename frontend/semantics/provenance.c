// A group declares no shapes, so a misshapen tensor in a checkpoint shows only where two values disagree,
// often inside a function that every layer calls. This finds the tensors that those values came from.
#include "base/writer.h"
#include "frontend/semantics/lowering.h"

enum { MOST_BLAMED = 6 };

typedef struct {
  const tx_lowering *l;
  tx_map seen;
  tx_stages members;
} inquiry;

static void visit(inquiry *inquiry, tx_stages *next, tx_stage *stage) {
  tx_context *context = inquiry->l->context;
  if (tx_map_get(&inquiry->seen, stage))
    return;
  tx_map_put(context, &inquiry->seen, stage, stage);
  if (stage->kind == TX_STAGE_PARAMETER && inquiry->l->graph->parameters.items[stage->parameter].group)
    TX_PUSH(context, inquiry->members, stage);
  else if (stage->body)
    TX_PUSH(context, *next, stage);
}

static tx_stages step_back(inquiry *inquiry, tx_stages stages) {
  tx_stages next = {0};
  TX_EACH (stage, stages) {
    tx_stages inputs = tx_stage_inputs(inquiry->l->graph, *stage);
    TX_EACH (input, inputs)
      visit(inquiry, &next, *input);
  }
  return next;
}

// Breadth first, so that the likeliest come first and the earlier layers are left out.
static tx_stages nearest_members(const tx_lowering *l, const tx_value *values, int count) {
  inquiry inquiry = {.l = l};
  tx_stages stages = {0};
  for (int k = count - 1; k >= 0; k--) {
    tx_exprs nodes = values[k].expr ? tx_nodes(l->graph, &values[k].expr, 1) : (tx_exprs){0};
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_READ)
        visit(&inquiry, &stages, (*node)->stage);
  }
  while (stages.count > 0 && inquiry.members.count < MOST_BLAMED)
    stages = step_back(&inquiry, stages);
  return inquiry.members;
}

const char *tx_blame(const tx_lowering *l, const char *hint, const tx_value *values, int count) {
  tx_stages members = nearest_members(l, values, count);
  if (members.count == 0)
    return hint;
  tx_writer text = {.context = l->context};
  tx_write(&text, "%s%sthis comes from the checkpoint's", hint ? hint : "", hint ? "\nhint: " : "");
  for (int k = 0; k < TX_MIN(members.count, MOST_BLAMED); k++) {
    const tx_stage *stage = members.items[k];
    tx_write(&text, "%s `%s` %s", k ? "," : "", l->graph->parameters.items[stage->parameter].member,
             tx_shape_text(l, stage->shape, stage->rank));
  }
  return tx_written(&text);
}
