// The element-wise work of a step. The mask is judged for a whole step first: one that it rules out is not
// taken, and one that it lets through whole is not tested.
#include "codegen/kernels/attention_backward/attention_backward.h"
#include "codegen/tensor_core/precompute.h"

static tx_verdict judge_step(const tx_backward_writer *writer, const tx_work_tile *at) {
  return writer->lowered->verdicts ? tx_look_up_verdict(writer->products, at, writer->lowered->verdicts)
                                   : tx_judge_tile(writer->products, at, writer->lowered->mask.value);
}

// Each tile of queries is taken at least with the keys of its own position, so that all of its gradient is
// written.
void tx_define_is_needed(const tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int keys = writer->params->tile.rows;
  tx_work_tile at = tx_open_step_lambda(writer, "is_needed", ", int other_tile");
  tx_expr key_tile =
              tx_key_tile_at(writer, tx_named_index(emitter, "other_tile", writer->key_tiles->range.high)),
          home = tx_min(graph, tx_quotient(graph, at.origin[writer->backward->row], keys),
                        tx_plus(graph, writer->key_tiles, -1));
  at.origin[writer->products->form->rows[0]] = tx_times(graph, key_tile, keys);
  tx_expr is_needed = judge_step(writer, &at).sometimes;
  if (writer->lowered->terms[TX_QUERIES])
    is_needed = tx_binary(graph, TX_OP_OR, is_needed, tx_binary(graph, TX_OP_EQUAL, key_tile, home));
  TX_LINE(emitter, "return %s;", tx_text(emitter, is_needed));
  tx_close_lambda(emitter);
}

// An expression at a distance along one axis from a tile's origin, or at the axis' end.
static tx_expr value_at(const tx_backward_writer *writer, tx_expr value, tx_work_tile at, int axis,
                        tx_expr distance) {
  tx_graph *graph = writer->emitter->graph;
  const tx_product_form *form = writer->products->form;
  at.origin[axis] = tx_min(graph, tx_add(graph, at.origin[axis], distance),
                           tx_plus(graph, tx_extent(form->axes[axis]), -1));
  return tx_substitute(graph, value, form->axes, at.origin, form->outputs);
}

tx_expr tx_is_key_wanted(const void *state, tx_work_tile at, tx_expr key) {
  const tx_backward_writer *writer = state;
  return tx_and(writer->emitter->graph, tx_has_paged_key(&writer->sources[TX_QK][TX_KEY_SIDE], &at, key),
                value_at(writer, writer->lowered->key_mask, at, writer->products->form->rows[0], key));
}

static tx_expr is_whole(const tx_backward_writer *writer, const tx_work_tile *at) {
  tx_graph *graph = writer->emitter->graph;
  const tx_tile_params *tile = &writer->params->tile;
  tx_expr zero = tx_integer(graph, 0), point[TX_MAX_DOMAIN];
  tx_expr has_last =
      tx_locate_in_subtile(&(tx_subtile){writer->products, at, zero, zero}, tx_integer(graph, tile->rows - 1),
                           tx_integer(graph, tile->columns - 1), point);
  return tx_and(graph, judge_step(writer, at).always, has_last);
}

static void define_fetch(const tx_backward_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_lowered_attention_backward *lowered = writer->lowered;
  tx_work_tile at = tx_open_step_lambda(
      writer, "fetch", tx_format(emitter->context, ", int query, QueryTable<%s> table", writer->config));
  tx_expr query = tx_named_index(emitter, "query", writer->params->tile.columns),
          zero = tx_zero(graph, TX_F32);
  tx_exprs values = {0};
  TX_EACH (each, lowered->query_values)
    TX_PUSH(emitter->context, values, value_at(writer, each->value, at, writer->backward->row, query));
  tx_expr center = lowered->center.value
                       ? value_at(writer, lowered->center.value, at, writer->backward->row, query)
                       : zero;
  TX_PUSH(emitter->context, values, tx_binary(graph, TX_OP_NOT_EQUAL, center, zero));
  tx_fetch_loads(emitter, &(tx_fragment){0}, values);
  for (int k = 0; k < lowered->query_values.count; k++)
    TX_LINE(emitter, "table.put(%d, query, %s);", k, tx_text(emitter, values.items[k]));
  TX_LINE(emitter, "return %s;", tx_text(emitter, values.items[values.count - 1]));
  tx_close_lambda(emitter);
}

void tx_define_step_tests(const tx_backward_writer *writer) {
  tx_work_tile at = tx_open_step_lambda(writer, "is_whole", "");
  TX_LINE(writer->emitter, "return %s;", tx_text(writer->emitter, is_whole(writer, &at)));
  tx_close_lambda(writer->emitter);
  define_fetch(writer);
}

// ---- Terms

// The loops over a thread's pairs, under one assumption about the step.
typedef struct {
  const tx_backward_writer *writer;
  tx_subtile subtile;
  bool has_mask;
  tx_expr has_centers;
  tx_fragment fragment;
  tx_elements elements;
  tx_expr number, exists; // of the pair at hand
} pair_loop;

static const char *accumulator(const pair_loop *loop, const char *array) {
  return tx_format(loop->writer->emitter->context, "%s[%s]", array,
                   tx_text(loop->writer->emitter, loop->number));
}

static void name_variables(const pair_loop *loop) {
  const tx_backward_writer *writer = loop->writer;
  tx_emitter *emitter = writer->emitter;
  unsigned loops = tx_open_loops(emitter);
  tx_expr gradient = tx_result_of(emitter->kernel, writer->backward->weight_gradients);
  tx_name_as(emitter, tx_result_of(emitter->kernel, writer->backward->scores),
             accumulator(loop, "rows.scores"), loops);
  tx_name_as(emitter, writer->lowered->weight.variable, accumulator(loop, "rows.scores"), loops);
  if (gradient)
    tx_name_as(emitter, gradient, accumulator(loop, "rows.gradients"), loops);
  for (int k = 0; k < writer->lowered->query_values.count; k++)
    tx_name_as(emitter, writer->lowered->query_values.items[k].variable,
               tx_format(emitter->context, "table.at(%d, %s)", k, tx_text(emitter, loop->number)), loops);
}

// Behind an `and`, each pair would make its own loads.
static void fetch_mask(const pair_loop *loop, tx_exprs values) {
  tx_emitter *emitter = loop->writer->emitter;
  tx_exprs nodes = tx_nodes(emitter->graph, values.items, values.count), conditions = {0};
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_AND && (*node)->type == TX_BOOL)
      TX_PUSH(emitter->context, conditions, *node);
  tx_fetch_loads(emitter, &loop->fragment, conditions);
}

// Keys and queries beyond the last arrive as zeros, so they are masked too.
static void open_pairs(pair_loop *loop, tx_exprs values) {
  const tx_lowered_attention_backward *lowered = loop->writer->lowered;
  tx_emitter *emitter = loop->writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr yes = tx_boolean(graph, true), zero = tx_zero(graph, TX_F32), point[TX_MAX_DOMAIN];
  tx_expr from[] = {lowered->mask.variable, lowered->center.variable},
          to[] = {loop->has_mask && lowered->mask.value ? lowered->mask.value : yes,
                  lowered->center.value ? tx_select(graph, loop->has_centers, lowered->center.value, zero)
                                        : zero};
  TX_EACH (value, values)
    *value = tx_substitute(graph, *value, from, to, TX_COUNT(from));
  tx_place_values(&loop->subtile, values.items, values.count, loop->writer->params->tile.columns,
                  &loop->fragment);
  loop->number = tx_accumulator_number(graph, &loop->fragment);
  tx_expr row = tx_own_row(emitter, tx_remainder(graph, tx_quotient(graph, loop->number, 2), 2));
  loop->exists =
      loop->has_mask ? tx_locate_in_subtile(&loop->subtile, row, loop->fragment.column, point) : yes;
  TX_EACH (value, values) {
    *value = tx_with_condition_bit(emitter, &loop->fragment, lowered->condition, *value);
    if ((*value)->type == TX_F32)
      *value = tx_select(graph, loop->exists, *value, zero);
  }
  if (loop->has_mask && lowered->verdicts)
    fetch_mask(loop, values);
  loop->elements = (tx_elements){.fragment = &loop->fragment, .values = values};
  tx_begin_elements(emitter, &loop->elements);
  name_variables(loop);
  tx_declare_shared(emitter, values);
}

static void emit_weights(pair_loop loop) {
  tx_emitter *emitter = loop.writer->emitter;
  tx_expr weight = loop.writer->lowered->weight.value;
  open_pairs(&loop, (tx_exprs){&weight, 1, 1});
  const char *value = tx_text(emitter, weight);
  TX_LINE(emitter, "%s = %s;", accumulator(&loop, "rows.scores"), value);
  if (!tx_equals(loop.has_centers, 0)) // there are no registers to load them all ahead
    TX_LINE(emitter, "if ((%s) %% 8 == 7) keep_order();", tx_text(emitter, loop.number));
  tx_end_elements(emitter, &loop.elements);
}

// The two that take the products' registers come last, and may each need what the other replaces.
static tx_exprs list_terms(const tx_backward_writer *writer) {
  const tx_lowered_attention_backward *lowered = writer->lowered;
  tx_context *context = writer->emitter->context;
  tx_expr zero = tx_zero(writer->emitter->graph, TX_F32),
          by_scores = lowered->terms[TX_KEYS] ? lowered->terms[TX_KEYS] : lowered->terms[TX_QUERIES];
  tx_exprs values = {0};
  TX_EACH (sum, lowered->sums)
    TX_PUSH(context, values, sum->value);
  TX_EACH (store, lowered->stored_terms) {
    TX_PUSH(context, values, store->offset);
    TX_PUSH(context, values, store->value);
  }
  TX_PUSH(context, values, lowered->terms[TX_VALUES] ? lowered->terms[TX_VALUES] : zero);
  TX_PUSH(context, values, by_scores ? by_scores : zero);
  return values;
}

static void emit_terms(pair_loop loop) {
  tx_emitter *emitter = loop.writer->emitter;
  const tx_lowered_attention_backward *lowered = loop.writer->lowered;
  tx_exprs values = list_terms(loop.writer);
  open_pairs(&loop, values);
  const tx_expr *next = values.items;
  for (int k = 0; k < lowered->sums.count; k++) {
    const char *value = tx_text(emitter, *next++);
    TX_LINE(emitter, "rows.sums[%d][(%s) / 2 %% 2] += %s;", k, tx_text(emitter, loop.number), value);
  }
  TX_EACH (store, lowered->stored_terms) {
    const char *offset = tx_text(emitter, *next++), *value = tx_text(emitter, *next++);
    tx_open_if(emitter, loop.exists);
    TX_LINE(emitter, "%s[%s] = %s;", tx_pointer_to(emitter, store->stage, true), offset, value);
    tx_close(emitter);
  }
  const char *weight = tx_text(emitter, next[0]), *gradient = tx_text(emitter, next[1]);
  TX_LINE(emitter, "rows.set(%s, %s, %s);", tx_text(emitter, loop.number), weight, gradient);
  tx_end_elements(emitter, &loop.elements);
}

static tx_subtile own_subtile(const tx_backward_writer *writer, const tx_work_tile *at) {
  tx_graph *graph = writer->emitter->graph;
  return (tx_subtile){writer->products, at, tx_times(graph, writer->warp, TX_ACCUMULATOR_ROWS),
                      tx_integer(graph, 0)};
}

// The plain case has code of its own, which is the same but for masks and centers.
static void define_phase(const tx_backward_writer *writer, const char *name, void (*emit)(pair_loop),
                         bool takes_mask, bool takes_centers) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_work_tile at = tx_open_step_lambda(
      writer, name, tx_format(emitter->context, ", StepNeeds needs, QueryTable<%s> table", writer->config));
  tx_expr no = tx_boolean(graph, false);
  takes_mask = takes_mask && !tx_equals(is_whole(writer, &at), 1);
  tx_expr masks = takes_mask ? tx_named_value(emitter, TX_BOOL, "needs.mask") : no,
          centers = takes_centers && writer->lowered->center.value
                        ? tx_named_value(emitter, TX_BOOL, "needs.centers")
                        : no;
  tx_expr is_special = tx_binary(graph, TX_OP_OR, masks, centers);
  pair_loop loop = {writer, own_subtile(writer, &at), takes_mask,
                    .has_centers = takes_mask ? centers : tx_boolean(graph, true)};
  if (emit && is_special != no) {
    tx_open_if(emitter, is_special);
    emit(loop);
    tx_close(emitter);
  }
  tx_open(emitter, emit && is_special != no ? "else" : NULL);
  loop.has_mask = false;
  loop.has_centers = no;
  if (emit)
    emit(loop);
  tx_close(emitter);
  tx_close_lambda(emitter);
}

static void define_precompute(const tx_backward_writer *writer) {
  tx_declare_condition_bits(writer->emitter, writer->lowered->condition);
  tx_work_tile at = tx_open_step_lambda(writer, "precompute", "");
  tx_emit_condition_bits(own_subtile(writer, &at), writer->params->tile.columns, writer->lowered->condition);
  tx_close_lambda(writer->emitter);
}

void tx_define_terms(const tx_backward_writer *writer) {
  bool weighs_first = writer->lowered->weight.value;
  TX_LINE(writer->emitter, "KeyRows<%s, %s> rows;", tx_type_name(tx_operand_type(writer->products->form)),
          writer->config);
  define_precompute(writer);
  define_phase(writer, "weigh", weighs_first ? emit_weights : NULL, false, true);
  define_phase(writer, "derive", emit_terms, true, !weighs_first);
}
