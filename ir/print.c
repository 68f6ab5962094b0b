// A stage prints much as its definition would be written, under its name and id, such as `m%3`. Indices are
// i0, i1 and so on. A part of an expression that is shared or long gets a line of its own, so text grows only
// with the DAG.
#include "ir/print.h"
#include "ir/loop/loop.h"
#include <inttypes.h>
#include <string.h>

// In characters: a shared part that is simply repeated, any part within a line, and all of tx_expr_text.
enum { LONGEST_REPEATED = 16, LONGEST_INLINE = 70, LONGEST_TEXT = 400 };

// As in the language, from loosest to tightest.
typedef enum {
  LOGICAL_OR = 1,
  LOGICAL_AND,
  LOGICAL_NOT,
  COMPARISON,
  BITWISE_OR,
  BITWISE_XOR,
  BITWISE_AND,
  SHIFT,
  SUM,
  PRODUCT,
  SIGNED,
  ATOM
} precedence;

typedef struct {
  const char *text;
  precedence binding;
} phrase;

static const phrase OPERATORS[TX_OP_CONSTANT] = {
    [TX_OP_ADD] = {"+", SUM},
    [TX_OP_SUBTRACT] = {"-", SUM},
    [TX_OP_MULTIPLY] = {"*", PRODUCT},
    [TX_OP_DIVIDE] = {"/", PRODUCT},
    [TX_OP_FLOOR_DIVIDE] = {"//", PRODUCT},
    [TX_OP_MODULO] = {"%", PRODUCT},
    [TX_OP_NEGATE] = {"-", SIGNED},
    [TX_OP_NOT] = {"~", SIGNED},
    [TX_OP_AND] = {"&", BITWISE_AND},
    [TX_OP_OR] = {"|", BITWISE_OR},
    [TX_OP_XOR] = {"^", BITWISE_XOR},
    [TX_OP_SHIFT_LEFT] = {"<<", SHIFT},
    [TX_OP_SHIFT_RIGHT] = {">>", SHIFT},
    [TX_OP_LESS] = {"<", COMPARISON},
    [TX_OP_LESS_EQUAL] = {"<=", COMPARISON},
    [TX_OP_EQUAL] = {"==", COMPARISON},
    [TX_OP_NOT_EQUAL] = {"!=", COMPARISON},
};
static const phrase OPERATORS_ON_BOOLS[TX_OP_CONSTANT] = {
    [TX_OP_OR] = {"or", LOGICAL_OR}, [TX_OP_AND] = {"and", LOGICAL_AND}, [TX_OP_NOT] = {"not ", LOGICAL_NOT}};

typedef struct {
  tx_graph *graph;
  tx_context *context;
  tx_map phrases; // by node
} expr_printer;

static const char *stage_label(tx_context *context, const tx_stage *stage) {
  if (stage->kind == TX_STAGE_PARAMETER && stage->name)
    return stage->name;
  return tx_format(context, "%s%%%d", stage->name ? stage->name : "", stage->id);
}

// In parentheses, unless it binds at least as tightly as `needed`.
static const char *text_of(const expr_printer *p, tx_expr node, precedence needed) {
  const phrase *known = tx_map_get(&p->phrases, node);
  return known->binding >= needed ? known->text : tx_format(p->context, "(%s)", known->text);
}

static const char *list_of(const expr_printer *p, const tx_expr *nodes, int count) {
  tx_writer list = {.context = p->context};
  for (int k = 0; k < count; k++)
    tx_write(&list, "%s%s", k ? ", " : "", text_of(p, nodes[k], LOGICAL_OR));
  return tx_written(&list);
}

static phrase call(const expr_printer *p, const char *function, tx_expr node) {
  return (phrase){tx_format(p->context, "%s(%s)", function, list_of(p, node->operands, node->count)), ATOM};
}

// The normal form holds `2 * T` as T * 2, and `a - b` as a + b * -1.
static bool is_multiple(tx_expr node) {
  return node->op == TX_OP_MULTIPLY && node->type == TX_I64 && tx_is_constant(node->operands[1]);
}

static bool is_negative_term(tx_expr node) {
  tx_expr factor = is_multiple(node) ? node->operands[1] : node;
  return node->type == TX_I64 && tx_is_constant(factor) && factor->value.integer < 0;
}

static const char *term_without_sign(const expr_printer *p, tx_expr term) {
  int64_t factor = (is_multiple(term) ? term->operands[1] : term)->value.integer;
  uint64_t magnitude = factor < 0 ? -(uint64_t)factor : (uint64_t)factor;
  if (!is_multiple(term))
    return tx_format(p->context, "%" PRIu64, magnitude);
  const char *atom = text_of(p, term->operands[0], SIGNED);
  return magnitude == 1 ? atom : tx_format(p->context, "%" PRIu64 " * %s", magnitude, atom);
}

static phrase table_op_phrase(const expr_printer *p, tx_expr node) {
  tx_expr a = node->operands[0], b = node->operands[node->count - 1];
  phrase symbol = node->type == TX_BOOL && OPERATORS_ON_BOOLS[node->op].text ? OPERATORS_ON_BOOLS[node->op]
                                                                             : OPERATORS[node->op];
  if (!symbol.text)
    return call(p, tx_ops[node->op].name, node);
  const char *left = text_of(p, a, symbol.binding + (symbol.binding == COMPARISON)), *text;
  if (node->count == 1)
    text = tx_format(p->context, "%s%s", symbol.text, left);
  else if (is_multiple(node))
    text = tx_format(p->context, "%s%s", is_negative_term(node) ? "-" : "", term_without_sign(p, node));
  else if (node->op == TX_OP_ADD && is_negative_term(b))
    text = tx_format(p->context, "%s - %s", left, term_without_sign(p, b));
  else if (node->op == TX_OP_ADD && is_negative_term(a))
    text = tx_format(p->context, "%s - %s", text_of(p, b, SUM), term_without_sign(p, a));
  else
    text = tx_format(p->context, "%s %s %s", left, symbol.text, text_of(p, b, symbol.binding + 1));
  return (phrase){text, symbol.binding};
}

static const char *subscripted(const expr_printer *p, const char *name, const tx_expr *subscripts,
                               int count) {
  return count ? tx_format(p->context, "%s[%s]", name, list_of(p, subscripts, count)) : name;
}

static phrase phrase_of(const expr_printer *p, tx_expr node) {
  tx_context *context = p->context;
  switch (node->op) {
  case TX_OP_CONSTANT: return (phrase){tx_literal_text(context, node->type, node->value), SIGNED};
  case TX_OP_INDEX: return (phrase){tx_format(context, "i%" PRId64, node->number), ATOM};
  case TX_OP_SLICE: return (phrase){tx_format(context, "slice#%" PRId64, node->number), ATOM};
  case TX_OP_COUNTER: return (phrase){tx_format(context, "round#%" PRId64, node->number), ATOM};
  case TX_OP_VARIABLE: return (phrase){tx_format(context, "v%" PRId64, node->number), ATOM};
  case TX_OP_SIZE: return (phrase){p->graph->sizes.items[node->number].name, ATOM};
  case TX_OP_READ:
    return (phrase){subscripted(p, stage_label(context, node->stage), node->operands, node->count), ATOM};
  case TX_OP_GROUPED: return call(p, "grouped", node);
  case TX_OP_SELECT: return call(p, "where", node);
  case TX_OP_CONVERT: return call(p, tx_type_name(node->target), node);
  case TX_OP_REINTERPRET: return call(p, "reinterpret", node);
  case TX_OP_CHECK: return call(p, tx_format(context, "check#%" PRId64, node->number), node);
  case TX_OP_LOAD: return call(p, tx_format(context, "load[%s]", stage_label(context, node->stage)), node);
  case TX_OP_ELEMENT: return call(p, "element", node);
  default: return table_op_phrase(p, node);
  }
}

static phrase *add_phrase(expr_printer *p, tx_expr node) {
  phrase made = phrase_of(p, node), *kept = tx_duplicate(p->context, &made, 1, sizeof made);
  tx_map_put(p->context, &p->phrases, node, kept);
  return kept;
}

const char *tx_expr_text(tx_graph *graph, tx_expr expr) {
  expr_printer p = {graph, graph->context, {0}};
  tx_exprs nodes = tx_nodes(graph, &expr, 1);
  TX_EACH (node, nodes) {
    phrase *part = add_phrase(&p, *node);
    if (strlen(part->text) > LONGEST_TEXT)
      *part = (phrase){"...", ATOM};
  }
  return text_of(&p, expr, LOGICAL_OR);
}

static tx_map shared_among(tx_context *context, tx_exprs nodes) {
  tx_map used = {0}, shared = {0};
  TX_EACH (node, nodes)
    for (int k = 0; k < (*node)->count; k++) {
      tx_expr operand = (*node)->operands[k];
      tx_map_put(context, tx_map_get(&used, operand) ? &shared : &used, operand, operand);
    }
  return shared;
}

static void write_parts(tx_writer *writer, expr_printer *p, const tx_stage *stage) {
  tx_exprs nodes = tx_stage_nodes(p->graph, stage);
  tx_map shared = shared_among(p->context, nodes);
  int named = 0;
  TX_EACH (node, nodes) {
    phrase *part = add_phrase(p, *node);
    size_t longest = tx_map_get(&shared, *node) ? LONGEST_REPEATED : LONGEST_INLINE;
    if (*node != stage->body && (*node)->count > 0 && strlen(part->text) > longest) {
      tx_write_line(writer, "$%d = %s", named, part->text);
      *part = (phrase){tx_format(p->context, "$%d", named++), ATOM};
    }
  }
}

static void write_indices(tx_writer *writer, const expr_printer *p, const tx_stage *stage, int begin,
                          int end) {
  for (int k = begin; k < end; k++) {
    const char *extent = tx_expr_text(p->graph, tx_extent(stage->domain[k]));
    if (stage->length && k == end - 1)
      extent = tx_format(p->context, "min(%s, %s)", text_of(p, stage->length, LOGICAL_OR), extent);
    tx_write(writer, "%si%d < %s%s", k == begin ? "[" : ", ", k, extent, k == end - 1 ? "]" : "");
  }
}

static void write_formula(tx_writer *writer, const expr_printer *p, const tx_stage *stage) {
  const char *body = text_of(p, stage->body, LOGICAL_OR);
  if (stage->kind == TX_STAGE_MAP) {
    tx_write(writer, "%s", body);
  } else if (stage->kind == TX_STAGE_SCAN) {
    tx_write(writer, "cum%s[i%d](%s)", tx_combine_name(stage->combine), stage->axis, body);
  } else if (stage->kind == TX_STAGE_SORT) {
    tx_write(writer, "%ssort[i%d](%s)", tx_finds_position(stage->combine) ? "arg" : "", stage->axis, body);
  } else if (stage->kind == TX_STAGE_RANKED) {
    tx_write(writer, "sort");
    write_indices(writer, p, stage, stage->rank, stage->depth);
    tx_write(writer, "(%s) at %s", body,
             stage->nth ? text_of(p, stage->nth, LOGICAL_OR) : tx_format(p->context, "i%d", stage->axis));
  } else if (stage->kind == TX_STAGE_REDUCE) {
    tx_write(writer, "%s", tx_combine_name(stage->combine));
    write_indices(writer, p, stage, stage->rank, stage->depth);
    tx_write(writer, "(%s)", body);
  } else {
    tx_write(writer, "update");
    write_indices(writer, p, stage, 0, stage->depth);
    tx_write(writer, "(%s %s= %s)",
             subscripted(p, stage_label(p->context, stage->base), stage->target, stage->rank),
             stage->combine == TX_COMBINE_SUM ? "+"
             : tx_merges_writes(stage)        ? tx_combine_name(stage->combine)
                                              : ":",
             body);
  }
  if (stage->online != TX_ONLINE_NONE)
    tx_write(writer, "  # %s %s", stage->online == TX_ONLINE_SOFTMAX ? "rescaled with" : "deviation from",
             stage_label(p->context, stage->statistic));
}

static void write_definition(tx_writer *writer, tx_graph *graph, const tx_stage *stage) {
  expr_printer p = {graph, graph->context, {0}};
  tx_writer parts = {.context = graph->context, .depth = writer->depth + 1};
  write_parts(&parts, &p, stage);
  if (parts.length)
    tx_write(writer, " = {\n%s%*s", tx_written(&parts), 2 * parts.depth, "");
  else
    tx_write(writer, " = ");
  write_formula(writer, &p, stage);
  if (parts.length)
    tx_write(writer, "\n%*s}", 2 * writer->depth, "");
}

static void write_table(tx_writer *writer, tx_context *context, const tx_stage *stage) {
  tx_write(writer, " = [");
  for (int64_t k = 0, count = tx_stage_elements(stage); k < count; k++)
    tx_write(writer, "%s%s", k ? ", " : "", tx_literal_text(context, stage->type, stage->table[k]));
  tx_write(writer, "]");
}

static void write_mark(tx_writer *writer, tx_graph *graph, const tx_stage *mark) {
  const char *base = mark->base ? stage_label(graph->context, mark->base) : NULL;
  if (mark->kind == TX_STAGE_COUNTER)
    tx_write(writer, " < %s%s%s", tx_expr_text(graph, mark->loop->bound), base ? " and < " : "",
             base ? base : "");
  else if (mark->kind == TX_STAGE_CARRIED)
    tx_write(writer, " = %s, then %s%s", base, stage_label(graph->context, mark->twin->base),
             mark == mark->loop->condition ? "  # while it holds" : "");
  else if (mark->kind == TX_STAGE_FINAL)
    tx_write(writer, " = last(%s)", stage_label(graph->context, mark->twin));
  else
    tx_write(writer, " = stack(%s) along %d%s", base, mark->axis, mark->is_reversed ? ", backwards" : "");
}

static void write_stage(tx_writer *writer, tx_graph *graph, const tx_stage *stage) {
  static const char *const keywords[] = {
      [TX_PARAMETER_INPUT] = "input ", [TX_PARAMETER_WEIGHTS] = "weights ", [TX_PARAMETER_STATE] = "state "};
  const tx_parameter *parameter =
      stage->kind == TX_STAGE_PARAMETER ? &graph->parameters.items[stage->parameter] : NULL;
  tx_write(writer, "%*s%s%s: %s", 2 * writer->depth, "",
           parameter                         ? keywords[parameter->kind]
           : stage->kind == TX_STAGE_COUNTER ? "for "
                                             : "",
           stage_label(graph->context, stage), tx_type_name(stage->type));
  for (int k = 0; k < stage->rank; k++)
    tx_write(writer, "%s%s%s", k ? ", " : "[", tx_expr_text(graph, stage->shape[k]),
             k == stage->rank - 1 ? "]" : "");
  tx_write(writer, "%s", stage->unrounded ? " unrounded" : "");
  if (stage->kind == TX_STAGE_TABLE)
    write_table(writer, graph->context, stage);
  else if (stage->loop)
    write_mark(writer, graph, stage);
  else if (stage->operand)
    tx_write(writer, " = %s(%s, %s)", tx_collective_name(stage->collective.kind),
             stage_label(graph->context, stage->operand), graph->mesh.axes[stage->collective.axis].name);
  else if (!parameter)
    write_definition(writer, graph, stage);
  else if (parameter->has_default)
    tx_write(writer, " = %s", tx_literal_text(graph->context, stage->type, parameter->default_value));
  tx_write(writer, "\n");
}

static void write_composite(tx_writer *writer, tx_graph *graph, const tx_stage *composite) {
  static const char *const names[] = {
      [TX_STAGE_ATTENTION] = "attention", [TX_STAGE_ATTENTION_BACKWARD] = "attention_backward"};
  TX_EACH (result, composite->results)
    tx_write(writer, "%s%s", result == composite->results.items ? "" : ", ",
             stage_label(graph->context, *result));
  tx_write_open(writer, " = %s", names[composite->kind]);
  TX_EACH (inner, composite->inner)
    write_stage(writer, graph, *inner);
  tx_write_close(writer, "");
}

void tx_print_graph(tx_writer *writer, tx_graph *graph) {
  TX_EACH (size, graph->sizes)
    tx_write(writer, "size %s <= %" PRId64 "\n", size->name, size->value->range.high);
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (stage, stages) {
    const tx_loop *loop = (*stage)->loop;
    writer->depth -= loop && *stage == loop->exits.items[0];
    (tx_is_composite(*stage) ? write_composite : write_stage)(writer, graph, *stage);
    writer->depth += (*stage)->kind == TX_STAGE_COUNTER;
  }
  TX_EACH (result, graph->results)
    tx_write(writer, "%s %s = %s\n", result->state < 0 ? "output" : "next", result->name,
             stage_label(graph->context, result->stage));
  if (graph->requirement)
    tx_write(writer, "require %s\n", stage_label(graph->context, graph->requirement));
}
