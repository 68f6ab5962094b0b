// Checks the rules that ir/graph.h and ir/expression.h state, so that a fault is blamed on the step that made
// it.
#include "ir/verify.h"
#include "ir/loop/loop.h"

typedef struct {
  tx_graph *graph;
  const char *after;
  const tx_stage *stage; // under examination
} graph_verifier;

static void require(const graph_verifier *v, bool holds, const char *rule) {
  if (!holds)
    tx_fail(v->graph->context, TX_ERROR_INTERNAL, "internal error after %s: in stage %d (%s), %s", v->after,
            v->stage->id, v->stage->name ? v->stage->name : "unnamed", rule);
}

static bool is_earlier(const graph_verifier *v, const tx_stage *other) {
  return tx_is_in_graph(v->graph, other) && other->id < v->stage->id;
}

static bool all_of_type(const tx_expr *nodes, int count, tx_dtype type) {
  for (int k = 0; k < count; k++)
    if (!nodes[k] || nodes[k]->type != type)
      return false;
  return true;
}

static bool is_extent(tx_expr node) {
  return node && node->type == TX_I64 && !(node->contents & (TX_HAS_INDEX | TX_HAS_DATA));
}

static bool same_layout(const tx_stage *a, const tx_stage *b) {
  return a->type == b->type && a->rank == b->rank && a->pitch == b->pitch &&
         tx_are_same(a->shape, b->shape, a->rank);
}

static void verify_table_op(const graph_verifier *v, tx_expr node) {
  const tx_op_info *info = &tx_ops[node->op];
  require(v, node->count == info->arity, "an operation has the wrong number of operands");
  tx_dtype type = node->operands[0]->type;
  require(v, all_of_type(node->operands, node->count, type), "an operation's operands differ in type");
  require(v, info->operands == TX_ON_ANY || (info->operands == TX_ON_FLOATS) == tx_is_float(type),
          "an operation is not defined on its operands' type");
  require(v, node->type == (tx_is_predicate(node->op) ? TX_BOOL : type), "an operation has the wrong type");
}

static bool is_visible(const tx_stage *stage, const tx_stage *reader) {
  return !stage->owner || stage->owner == reader->owner || tx_find_stage(stage->owner->results, stage) >= 0;
}

static void verify_read(const graph_verifier *v, tx_expr node) {
  require(v, is_visible(node->stage, v->stage), "a read is of what a composite keeps to itself");
  for (int k = 0; node->stage->owner && node->stage->owner == v->stage->owner && k < node->count; k++)
    require(v, node->operands[k]->op == TX_OP_INDEX, "a read within a composite is not at plain indices");
  require(v, is_earlier(v, node->stage), "a read is not of an earlier stage");
  require(v, node->count == node->stage->rank && all_of_type(node->operands, node->count, TX_I64),
          "a read lacks one i64 subscript for each dimension");
  require(v, node->type == tx_compute_type(node->stage->type), "a read has another type than its stage");
}

static void verify_check(const graph_verifier *v, tx_expr node) {
  require(v, node->number >= 0 && node->number < v->graph->sites.count, "a check has no site");
  require(v,
          node->count == 4 && node->operands[0]->type == node->type && node->operands[1]->type == TX_BOOL &&
              all_of_type(node->operands + 2, 2, TX_I64),
          "a check's operands have the wrong types");
}

static void verify_node(const graph_verifier *v, tx_expr node) {
  require(v, !tx_is_narrow_float(node->type), "an expression has a float type narrower than f32");
  switch (node->op) {
  case TX_OP_CONSTANT: break;
  case TX_OP_INDEX:
    require(v, node->number >= 0 && node->number < v->stage->depth && v->stage->domain[node->number] == node,
            "an index is not of the domain");
    break;
  case TX_OP_SIZE:
    require(v, node->number >= 0 && node->number < v->graph->sizes.count, "a bounded size is unknown");
    break;
  case TX_OP_SLICE:
    require(v, node->number >= 0 && node->number <= node->range.high, "a slice is out of range");
    break;
  case TX_OP_GROUPED:
    require(v, node->operands[0]->type == TX_I64 && node->operands[2]->type == TX_I64,
            "a group's key or row is not i64");
    break;
  case TX_OP_READ: verify_read(v, node); break;
  case TX_OP_SELECT:
    require(v,
            node->count == 3 && node->operands[0]->type == TX_BOOL &&
                all_of_type(node->operands + 1, 2, node->type),
            "a selection's operands have the wrong types");
    break;
  case TX_OP_CONVERT:
    require(v, node->count == 1 && node->type == tx_compute_type(node->target),
            "a conversion has the wrong type");
    break;
  case TX_OP_REINTERPRET:
    require(v, node->count == 1 && tx_type_bytes(node->type) == tx_type_bytes(node->operands[0]->type),
            "bits are taken as a type of another size");
    break;
  case TX_OP_CHECK: verify_check(v, node); break;
  default:
    require(v, tx_is_table_op(node->op), "an expression belongs only in a kernel");
    verify_table_op(v, node);
  }
}

static void verify_domain(const graph_verifier *v) {
  const tx_stage *stage = v->stage;
  bool depth_fits = stage->kind == TX_STAGE_UPDATE   ? stage->depth >= 0
                    : stage->kind == TX_STAGE_REDUCE ? stage->depth >= stage->rank
                    : stage->kind == TX_STAGE_RANKED ? stage->depth == stage->rank + 1
                                                     : stage->depth == stage->rank;
  require(v, depth_fits && stage->depth <= TX_MAX_DOMAIN, "the domain has the wrong number of indices");
  for (int k = 0; k < stage->depth; k++) {
    tx_expr index = stage->domain[k];
    require(v, index->op == TX_OP_INDEX && index->number == k,
            "the domain's indices are not numbered in order");
    require(v, is_extent(tx_extent(index)), "an index's extent is not an i64 of numbers and sizes");
    require(v, stage->kind == TX_STAGE_UPDATE || k >= stage->rank || tx_extent(index) == stage->shape[k],
            "the shape differs from the domain");
  }
}

static void verify_length(const graph_verifier *v) {
  const tx_stage *stage = v->stage;
  require(v,
          stage->kind == TX_STAGE_REDUCE ? stage->depth == stage->rank + 1 : stage->base && stage->depth > 0,
          "there is a length, but no update, nor a reduction over one index");
  require(v, stage->length->type == TX_I64 && stage->length->indices >> (stage->depth - 1) == 0,
          "the length is not an i64 over the outer indices");
}

static void verify_computed(const graph_verifier *v) {
  const tx_stage *stage = v->stage;
  bool finds_position = tx_finds_position(stage->combine);
  verify_domain(v);
  require(v, stage->body, "there is no body");
  if ((stage->kind == TX_STAGE_REDUCE || stage->kind == TX_STAGE_SORT) && finds_position)
    require(v, stage->type == TX_I64, "a position is not i64");
  else
    require(v, stage->body->type == tx_compute_type(stage->type), "the body has another type than the stage");
  if (stage->kind == TX_STAGE_REDUCE)
    require(v, stage->combine != TX_COMBINE_REPLACE, "a reduction replaces");
  if (stage->length)
    verify_length(v);
  if (stage->kind == TX_STAGE_SCAN)
    require(v, !finds_position && stage->combine != TX_COMBINE_REPLACE, "a scan cannot combine that way");
  if (stage->kind == TX_STAGE_SORT)
    require(v, tx_combine_op(stage->combine) == TX_OP_MIN, "a sort is not ascending");
  if (tx_has_lines(stage))
    require(v, stage->axis >= 0 && stage->axis < stage->rank, "a scan's axis is not of the domain");
  if (stage->kind == TX_STAGE_UPDATE) {
    require(v, !finds_position && stage->combine != TX_COMBINE_PRODUCT, "an update cannot combine that way");
    require(v, is_earlier(v, stage->base) && same_layout(stage, stage->base),
            "the base is not an earlier stage of the same type and shape");
    require(v, all_of_type(stage->target, stage->rank, TX_I64), "a target's subscript is not i64");
  }
  require(v, stage->online == TX_ONLINE_NONE || is_earlier(v, stage->statistic),
          "the statistic is not an earlier stage");
  tx_exprs nodes = tx_stage_nodes(v->graph, stage);
  TX_EACH (node, nodes)
    verify_node(v, *node);
}

static void verify_mark(const graph_verifier *v) {
  const tx_stage *stage = v->stage, *base = stage->base;
  require(v, is_extent(stage->loop->bound), "a loop's bound is not an i64 of numbers and sizes");
  require(v, base ? is_earlier(v, base) : stage->kind == TX_STAGE_COUNTER,
          "the base is not an earlier stage");
  require(v, !base || stage->kind == TX_STAGE_STACKED || same_layout(stage, base),
          "a loop carries a value of another type or shape");
  if (stage->kind == TX_STAGE_CARRIED || stage->kind == TX_STAGE_FINAL)
    require(v,
            tx_is_in_graph(v->graph, stage->twin) && stage->twin->twin == stage &&
                same_layout(stage, stage->twin),
            "a carried value lacks its twin");
}

static void verify_collective(const graph_verifier *v) {
  const tx_stage *stage = v->stage, *operand = stage->operand;
  require(v, is_earlier(v, operand) && operand->type == stage->type && !operand->pitch,
          "the operand is not an earlier, dense stage of the same type");
  int64_t ranks = v->graph->mesh.axes[stage->collective.axis].size;
  require(v,
          tx_stage_elements(stage) * (stage->collective.kind == TX_REDUCE_SCATTER ? ranks : 1) ==
              tx_stage_elements(operand) * (stage->collective.kind == TX_ALL_GATHER ? ranks : 1),
          "the collective has the wrong number of elements");
}

static void verify_stage(const graph_verifier *v) {
  const tx_stage *stage = v->stage;
  require(v, stage->rank >= 0 && stage->rank <= TX_MAX_RANK, "the rank is out of range");
  for (int k = 0; k < stage->rank; k++)
    require(v, is_extent(stage->shape[k]), "a dimension is not an i64 of numbers and sizes");
  if (stage->kind == TX_STAGE_PARAMETER)
    require(v,
            stage->parameter >= 0 && stage->parameter < v->graph->parameters.count &&
                v->graph->parameters.items[stage->parameter].stage == stage,
            "the graph does not list the parameter");
  else if (stage->kind == TX_STAGE_TABLE)
    require(v, stage->table, "the table has no values");
  else if (stage->loop)
    verify_mark(v);
  else if (stage->operand)
    verify_collective(v);
  else
    verify_computed(v);
}

static void verify_composite(const graph_verifier *v) {
  const tx_stage *composite = v->stage;
  int id = composite->id - composite->inner.count;
  TX_EACH (inner, composite->inner)
    require(v, tx_is_in_graph(v->graph, *inner) && (*inner)->id == ++id && (*inner)->owner == composite,
            "a composite's inner stages do not stand together");
  TX_EACH (result, composite->results)
    require(v, (*result)->owner == composite, "a composite's result is not inside it");
}

static void verify_result(const graph_verifier *v, const tx_result *result) {
  require(v, tx_is_in_graph(v->graph, result->stage), "a result is not in the graph");
  require(v, !tx_varies_in(result->stage), "a result is inside a loop");
  require(v, !result->stage->pitch, "a result has gaps between its rows");
  if (result->state < 0)
    return;
  require(v,
          result->state < v->graph->parameters.count &&
              v->graph->parameters.items[result->state].kind == TX_PARAMETER_STATE,
          "a result is written back to what is no state");
  require(v, same_layout(result->stage, v->graph->parameters.items[result->state].stage),
          "a state's new value has another type or shape");
}

void tx_verify(tx_graph *graph, const char *after) {
  for (int id = 0; id < graph->stages.count; id++) {
    graph_verifier v = {graph, after, graph->stages.items[id]};
    require(&v, v.stage->id == id, "the id is not the stage's position");
    verify_stage(&v);
    if (v.stage->owner)
      verify_composite(&(graph_verifier){graph, after, v.stage->owner});
  }
  TX_EACH (parameter, graph->parameters)
    require(&(graph_verifier){graph, after, parameter->stage},
            tx_is_in_graph(graph, parameter->stage) && parameter->stage->kind == TX_STAGE_PARAMETER,
            "a parameter is not in the graph");
  TX_EACH (result, graph->results)
    verify_result(&(graph_verifier){graph, after, result->stage}, result);
  if (graph->requirement)
    require(&(graph_verifier){graph, after, graph->requirement}, tx_is_in_graph(graph, graph->requirement),
            "the requirement is not in the graph");
}

void tx_verify_storage(tx_graph *graph) {
  bool *is_recomputed = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  TX_EACH (stage, graph->recomputed)
    if (tx_is_in_graph(graph, *stage))
      is_recomputed[(*stage)->id] = true;
  bool *only_copies =
      TX_NEW_ARRAY(graph->context, bool, graph->stages.count); // as two results that are equal do
  TX_EACH (result, graph->results) {
    tx_expr body = result->stage->body;
    only_copies[result->stage->id] = result->stage->kind == TX_STAGE_MAP && body->op == TX_OP_READ &&
                                     body->stage->type == result->stage->type;
  }
  TX_EACH (reader, graph->stages) {
    tx_stages inputs = only_copies[(*reader)->id] ? (tx_stages){0} : tx_stage_inputs(graph, *reader);
    TX_EACH (input, inputs) {
      const graph_verifier v = {graph, "choose storage", *input};
      bool is_whole = !tx_is_narrow_float((*input)->type);
      require(&v, is_whole || !(*input)->unrounded, "a value is rounded where the program does not allow it");
      require(&v, is_whole || !is_recomputed[(*input)->id],
              "one reader sees a value rounded and another does not");
    }
  }
}
