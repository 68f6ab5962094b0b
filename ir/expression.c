#include "ir/affine.h"
#include "ir/loop/loop.h"

// Fresh indices and variables are numbered clear of every stage's domain.
enum { FIRST_FRESH_NUMBER = 1000 };
enum { MOST_OPERANDS = 3 }; // of an operation of the table

static bool same_node(const void *first, const void *second) {
  tx_expr a = first, b = second;
  return a->op == b->op && a->type == b->type && a->number == b->number && a->count == b->count &&
         a->range.low == b->range.low && a->range.high == b->range.high &&
         tx_are_same(a->operands, b->operands, a->count);
}

static unsigned own_contents(tx_op op) {
  switch (op) {
  case TX_OP_INDEX: return TX_HAS_INDEX;
  case TX_OP_SIZE: return TX_HAS_SIZE;
  case TX_OP_CHECK: return TX_HAS_CHECK;
  case TX_OP_READ:
  case TX_OP_LOAD:
  case TX_OP_VARIABLE: return TX_HAS_DATA;
  default: return 0;
  }
}

static tx_expr intern(tx_graph *graph, struct tx_node node) {
  tx_interval ranges[TX_MAX_RANK];
  uint64_t hash = tx_hash_mix(tx_hash_mix(node.op, (uint64_t)node.type << 8), (uint64_t)node.number);
  node.contents = own_contents(node.op);
  node.indices = node.op == TX_OP_INDEX && node.number < TX_MAX_DOMAIN ? 1U << node.number : 0;
  for (int k = 0; k < node.count; k++) {
    ranges[k] = node.operands[k]->range;
    node.contents |= node.operands[k]->contents;
    node.indices |= node.operands[k]->indices;
    hash = tx_hash_mix(hash, (uint64_t)node.operands[k]->id);
  }
  node.range = tx_interval_of(&node, node.count ? ranges : NULL);
  if (node.range.low == node.range.high && node.count > 0 && node.op != TX_OP_INDEX &&
      !(node.contents & TX_HAS_CHECK))
    return tx_constant(graph, node.type, (tx_scalar){.integer = node.range.low});

  tx_expr known = tx_map_get_hashed(&graph->nodes, &node, hash, same_node);
  for (const tx_graph *layer = graph->under; layer && !known; layer = layer->under)
    known = tx_map_get_hashed(&layer->nodes, &node, hash, same_node);
  if (known)
    return known;
  node.id = graph->node_count++;
  if (graph->ceiling && graph->node_count >= graph->ceiling->node_count)
    graph->ceiling->refuse(graph->ceiling->argument);
  node.operands = tx_duplicate(graph->context, node.operands, (size_t)node.count, sizeof(tx_expr));
  tx_expr made = tx_duplicate(graph->context, &node, 1, sizeof node);
  tx_map_put_hashed(graph->context, &graph->nodes, made, hash, same_node, made);
  return made;
}

static struct tx_node over(tx_op op, tx_dtype type, const tx_expr *operands, int count) {
  return (struct tx_node){.op = op, .type = type, .number = 0, .count = count, .operands = operands};
}

tx_expr tx_constant(tx_graph *graph, tx_dtype type, tx_scalar value) {
  if (!tx_is_float(type))
    value.integer = tx_wrap(type, value.integer);
  return intern(graph, (struct tx_node){.op = TX_OP_CONSTANT, .type = tx_compute_type(type), .value = value});
}

tx_expr tx_integer(tx_graph *graph, int64_t value) {
  return tx_constant(graph, TX_I64, (tx_scalar){.integer = value});
}
tx_expr tx_real(tx_graph *graph, tx_dtype type, double value) {
  return tx_constant(graph, type, (tx_scalar){.real = value});
}
tx_expr tx_boolean(tx_graph *graph, bool value) {
  return tx_constant(graph, TX_BOOL, (tx_scalar){.integer = value});
}
tx_expr tx_zero(tx_graph *graph, tx_dtype type) { return tx_constant(graph, type, (tx_scalar){0}); }

tx_expr tx_index(tx_graph *graph, int number, tx_expr extent) {
  struct tx_node node = over(TX_OP_INDEX, TX_I64, &extent, 1);
  node.number = number;
  return intern(graph, node);
}

tx_expr tx_fresh_index(tx_graph *graph, tx_expr extent) {
  return tx_index(graph, FIRST_FRESH_NUMBER + graph->fresh_count++, extent);
}

tx_expr tx_size(tx_graph *graph, int number, tx_interval range) {
  return intern(graph, (struct tx_node){.op = TX_OP_SIZE, .type = TX_I64, .number = number, .range = range});
}

tx_expr tx_slice(tx_graph *graph, int64_t number, tx_expr extent) {
  struct tx_node node = over(TX_OP_SLICE, TX_I64, &extent, 1);
  node.number = number;
  return intern(graph, node);
}

tx_expr tx_counter(tx_graph *graph, int loop, tx_expr extent) {
  struct tx_node node = over(TX_OP_COUNTER, TX_I64, &extent, 1);
  node.number = loop;
  return intern(graph, node);
}

tx_expr tx_grouped(tx_graph *graph, tx_expr key, tx_expr start, tx_expr row) {
  return intern(graph, over(TX_OP_GROUPED, TX_I64, (tx_expr[]){key, start, row}, 3));
}

tx_expr tx_variable(tx_graph *graph, tx_dtype type) {
  return intern(graph, (struct tx_node){.op = TX_OP_VARIABLE,
                                        .type = type,
                                        .number = FIRST_FRESH_NUMBER + graph->fresh_count++});
}

// The static analyser cannot see into the table.
static int arity_of(tx_op op) { return TX_MIN(tx_ops[op].arity, MOST_OPERANDS); }

static tx_expr make_table_op(tx_graph *graph, tx_op op, const tx_expr *operands) {
  return intern(graph, over(op, tx_is_predicate(op) ? TX_BOOL : operands[0]->type, operands, arity_of(op)));
}

tx_expr tx_verbatim(tx_graph *graph, tx_op op, tx_expr a, tx_expr b) {
  return make_table_op(graph, op, (tx_expr[]){a, b});
}

static tx_expr fold(tx_graph *graph, tx_op op, const tx_expr *operands) {
  tx_scalar values[MOST_OPERANDS];
  for (int k = 0; k < arity_of(op); k++) {
    if (!tx_is_constant(operands[k]))
      return NULL;
    values[k] = operands[k]->value;
  }
  tx_dtype type = operands[0]->type;
  return tx_constant(graph, tx_is_predicate(op) ? TX_BOOL : type, tx_op_evaluate(op, type, values));
}

static tx_expr simplify_logic(tx_graph *graph, tx_op op, tx_expr a, tx_expr b) {
  if (op == TX_OP_AND || op == TX_OP_OR)
    return tx_equals(a, op == TX_OP_AND) ? b : a == b || tx_equals(b, op == TX_OP_AND) ? a : NULL;
  if (op == TX_OP_NOT && a->op == TX_OP_NOT)
    return a->operands[0];
  if (op == TX_OP_NOT && a->op == TX_OP_LESS && a->operands[0]->type == TX_I64)
    return tx_binary(graph, TX_OP_LESS_EQUAL, a->operands[1], a->operands[0]);
  return NULL;
}

static tx_expr simplify_index(tx_graph *graph, tx_op op, tx_expr a, tx_expr b) {
  if (op != TX_OP_MIN && op != TX_OP_MAX)
    return tx_affine_apply(graph, op, a, b);
  if (a == b || a->range.high <= b->range.low)
    return op == TX_OP_MIN ? a : b;
  return b->range.high > a->range.low ? NULL : op == TX_OP_MIN ? b : a;
}

tx_expr tx_apply(tx_graph *graph, tx_op op, const tx_expr *operands) {
  tx_expr a = operands[0], last = operands[arity_of(op) - 1];
  if (a->type != last->type)
    TX_BUG(graph->context, "%s of %s and %s", tx_ops[op].name, tx_type_name(a->type),
           tx_type_name(last->type));
  tx_expr simpler = fold(graph, op, operands);
  if (!simpler && a->type == TX_BOOL)
    simpler = simplify_logic(graph, op, a, last);
  if (!simpler && a->type == TX_I64)
    simpler = simplify_index(graph, op, a, last);
  return simpler ? simpler : make_table_op(graph, op, operands);
}

tx_expr tx_unary(tx_graph *graph, tx_op op, tx_expr a) { return tx_apply(graph, op, (tx_expr[]){a, a, a}); }
tx_expr tx_binary(tx_graph *graph, tx_op op, tx_expr a, tx_expr b) {
  return tx_apply(graph, op, (tx_expr[]){a, b, b});
}

tx_expr tx_select(tx_graph *graph, tx_expr condition, tx_expr if_true, tx_expr if_false) {
  if (tx_is_constant(condition) || if_true == if_false)
    return tx_equals(condition, 0) ? if_false : if_true;
  return intern(graph, over(TX_OP_SELECT, if_true->type, (tx_expr[]){condition, if_true, if_false}, 3));
}

// Converting an integer to one that holds it and back again changes nothing.
static bool undoes(tx_expr value, tx_dtype target) {
  if (value->op != TX_OP_CONVERT || tx_is_float(target) || value->operands[0]->type != target ||
      value->type == TX_BOOL)
    return false;
  tx_interval before = value->operands[0]->range;
  return !tx_is_float(value->type) && before.low == value->range.low && before.high == value->range.high;
}

tx_expr tx_convert(tx_graph *graph, tx_expr value, tx_dtype target) {
  if (tx_is_constant(value))
    return tx_constant(graph, target, tx_convert_scalar(value->value, value->type, target));
  // From f32 to f32 stays, because the reference evaluator rounds there.
  if ((value->type == target && target != TX_F32) || (value->op == TX_OP_CONVERT && value->target == target))
    return value;
  if (undoes(value, target))
    return value->operands[0];
  struct tx_node node = over(TX_OP_CONVERT, tx_compute_type(target), &value, 1);
  node.target = target;
  return intern(graph, node);
}

tx_expr tx_reinterpret(tx_graph *graph, tx_expr value) {
  static const tx_dtype twins[TX_TYPE_COUNT] = {
      [TX_F32] = TX_U32, [TX_U32] = TX_F32, [TX_F64] = TX_U64, [TX_U64] = TX_F64};
  return intern(graph, over(TX_OP_REINTERPRET, twins[value->type], &value, 1));
}

tx_expr tx_read(tx_graph *graph, tx_stage *stage, const tx_expr *subscripts) {
  struct tx_node node = over(TX_OP_READ, tx_compute_type(stage->type), subscripts, stage->rank);
  node.stage = stage;
  return intern(graph, node);
}

tx_expr tx_check(tx_graph *graph, int site, tx_expr value, tx_expr needed, tx_expr subscript,
                 tx_expr extent) {
  if (tx_equals(needed, 0) || tx_equals(tx_within(graph, subscript, extent), 1))
    return value;
  struct tx_node node = over(TX_OP_CHECK, value->type, (tx_expr[]){value, needed, subscript, extent}, 4);
  node.number = site;
  return intern(graph, node);
}

tx_expr tx_restrict_check(tx_graph *graph, tx_expr node, tx_expr condition) {
  const tx_expr *parts = node->operands;
  if (node->op != TX_OP_CHECK)
    return node;
  return tx_check(graph, (int)node->number, parts[0], tx_and(graph, condition, parts[1]), parts[2], parts[3]);
}

tx_expr tx_load(tx_graph *graph, tx_stage *stage, tx_expr offset, tx_expr wanted, int width, tx_expr limit) {
  struct tx_node node = over(TX_OP_LOAD, tx_compute_type(stage->type),
                             (tx_expr[]){offset, wanted, tx_integer(graph, width), limit}, 4);
  node.stage = stage;
  return tx_equals(wanted, 0) || tx_stage_elements(stage) == 0 ? tx_zero(graph, stage->type)
                                                               : intern(graph, node);
}

tx_expr tx_element(tx_graph *graph, tx_expr load, tx_expr position) {
  return tx_is_constant(load)
             ? load
             : intern(graph, over(TX_OP_ELEMENT, load->type, (tx_expr[]){load, position}, 2));
}

tx_expr tx_rebuild(tx_graph *graph, tx_expr node, const tx_expr *operands) {
  switch (node->op) {
  case TX_OP_CONSTANT:
  case TX_OP_SIZE:
  case TX_OP_VARIABLE: return intern(graph, *node);
  case TX_OP_INDEX: return tx_index(graph, (int)node->number, operands[0]);
  case TX_OP_SLICE: return tx_slice(graph, node->number, operands[0]);
  case TX_OP_COUNTER: return tx_counter(graph, (int)node->number, operands[0]);
  case TX_OP_GROUPED: return tx_grouped(graph, operands[0], operands[1], operands[2]);
  case TX_OP_READ: return tx_read(graph, node->stage, operands);
  case TX_OP_SELECT: return tx_select(graph, operands[0], operands[1], operands[2]);
  case TX_OP_CONVERT: return tx_convert(graph, operands[0], node->target);
  case TX_OP_REINTERPRET: return tx_reinterpret(graph, operands[0]);
  case TX_OP_CHECK:
    return tx_check(graph, (int)node->number, operands[0], operands[1], operands[2], operands[3]);
  case TX_OP_LOAD:
    return tx_load(graph, node->stage, operands[0], operands[1], tx_load_width(node), operands[3]);
  case TX_OP_ELEMENT: return tx_element(graph, operands[0], operands[1]);
  default:
    // Folding works in f64, so one element of a stage would differ from the same element computed in a
    // kernel.
    return operands[0]->type == TX_F32 ? make_table_op(graph, node->op, operands)
                                       : tx_apply(graph, node->op, operands);
  }
}

tx_expr tx_within(tx_graph *graph, tx_expr subscript, tx_expr extent) {
  const tx_loop *loop = tx_is_round(subscript) ? subscript->stage->loop : NULL;
  if (((subscript->op == TX_OP_INDEX || subscript->op == TX_OP_COUNTER) && tx_extent(subscript) == extent) ||
      (loop && loop->bound == extent))
    return tx_boolean(graph, true);
  return tx_and(graph, tx_binary(graph, TX_OP_LESS_EQUAL, tx_integer(graph, 0), subscript),
                tx_below(graph, subscript, extent));
}

tx_expr tx_product(tx_graph *graph, const tx_expr *extents, int count) {
  tx_expr product = tx_integer(graph, 1);
  for (int k = 0; k < count; k++)
    product = tx_multiply(graph, product, extents[k]);
  return product;
}

static bool was_split(tx_expr high, tx_expr low, tx_expr extent) {
  return high->op == TX_OP_FLOOR_DIVIDE && low->op == TX_OP_MODULO && high->operands[0] == low->operands[0] &&
         high->operands[1] == extent && low->operands[1] == extent;
}

// The normal form cannot rejoin digits by a bounded size, which may be zero; but then no offset is used.
tx_expr tx_flatten(tx_graph *graph, const tx_expr *subscripts, const tx_expr *extents, int rank) {
  tx_expr offset = tx_integer(graph, 0);
  for (int k = 0; k < rank; k++)
    offset = was_split(offset, subscripts[k], extents[k])
                 ? offset->operands[0]
                 : tx_add(graph, tx_multiply(graph, offset, extents[k]), subscripts[k]);
  return offset;
}

void tx_unflatten(tx_graph *graph, tx_expr offset, const tx_expr *extents, int rank, tx_expr *subscripts) {
  int first = 0;
  while (first < rank - 1 && tx_equals(extents[first], 1))
    subscripts[first++] = tx_integer(graph, 0);
  for (int k = rank - 1; k > first; k--) {
    subscripts[k] = tx_binary(graph, TX_OP_MODULO, offset, extents[k]);
    offset = tx_binary(graph, TX_OP_FLOOR_DIVIDE, offset, extents[k]);
  }
  if (rank > 0)
    subscripts[first] = offset;
}

tx_scalar tx_evaluate_node(tx_expr node, const tx_scalar *operands) {
  switch (node->op) {
  case TX_OP_CONSTANT: return node->value;
  case TX_OP_SELECT: return operands[operands[0].integer ? 1 : 2];
  case TX_OP_CONVERT: return tx_convert_scalar(operands[0], node->operands[0]->type, node->target);
  case TX_OP_REINTERPRET: return tx_reinterpret_scalar(operands[0], node->operands[0]->type, node->type);
  case TX_OP_GROUPED:
  case TX_OP_CHECK: return operands[0];
  default: return tx_op_evaluate(node->op, node->operands[0]->type, operands);
  }
}

// Extents are a few nodes deep, and this runs at launch, where nothing may be allocated.
int64_t tx_evaluate_size(tx_expr node, const int64_t *sizes) {
  if (node->op == TX_OP_SIZE)
    return sizes[node->number];
  tx_scalar operands[4] = {{0}};
  for (int k = 0; k < node->count; k++)
    operands[k].integer = tx_evaluate_size(node->operands[k], sizes);
  return tx_evaluate_node(node, operands).integer;
}
