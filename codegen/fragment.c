#include "codegen/fragment.h"
#include "codegen/c_expr.h"
#include "ir/affine.h"
#include "passes/schedule/schedule.h"
#include <inttypes.h>

enum { FEW_ROWS = 16 };

tx_fragment tx_new_fragment(tx_emitter *emitter, int steps, int lanes) {
  tx_expr zero = tx_integer(emitter->graph, 0), yes = tx_boolean(emitter->graph, true);
  tx_expr step = tx_loop_index(emitter, TX_LOOP_STEP, steps),
          lane = tx_loop_index(emitter, TX_LOOP_LANE, lanes);
  return (tx_fragment){step, lane, .row = zero, .column = zero, .row_valid = yes, .valid = yes};
}

void tx_place_fragment(tx_emitter *emitter, tx_fragment *fragment, tx_expr row, tx_expr column, bool down) {
  tx_graph *graph = emitter->graph;
  fragment->row = down ? tx_add(graph, row, fragment->lane) : row;
  fragment->column = down ? column : tx_add(graph, column, fragment->lane);
  fragment->row_valid = tx_below(graph, row, tx_extent(emitter->kernel->row));
  fragment->valid =
      tx_and(graph, fragment->row_valid, tx_below(graph, column, tx_extent(emitter->kernel->column)));
}

typedef struct {
  tx_emitter *emitter;
  const tx_fragment *fragment;
} fragment_placer;

static tx_expr validity_of(const fragment_placer *placer, tx_expr original) {
  tx_graph *graph = placer->emitter->graph;
  const tx_kernel *kernel = placer->emitter->kernel;
  if (tx_mentions(graph, original, kernel->column))
    return placer->fragment->valid;
  return tx_mentions(graph, original, kernel->row) ? placer->fragment->row_valid : tx_boolean(graph, true);
}

// A load that stays within its tensor anyway does no harm for an element that does not exist.
static tx_expr place_load(const fragment_placer *placer, tx_expr original, tx_expr load) {
  tx_graph *graph = placer->emitter->graph;
  const tx_fragment *fragment = placer->fragment;
  tx_expr offset = load->operands[0], size = tx_stored_elements(graph, load->stage);
  tx_expr valid =
      tx_equals(tx_within(graph, offset, size), 1) ? tx_boolean(graph, true) : validity_of(placer, original);
  bool may_overread = fragment->may_overread && tx_equals(original->operands[1], 1) &&
                      tx_stride_along(graph, original->operands[0], placer->emitter->kernel->column) == 1;
  tx_expr value = tx_vectorize_load(placer->emitter, load, valid, fragment, may_overread);
  return value ? value
               : tx_load(graph, load->stage, offset, tx_and(graph, valid, load->operands[1]), 1,
                         load->operands[3]);
}

static tx_expr place_node(void *state, tx_expr original, tx_expr node) {
  const fragment_placer *placer = state;
  tx_graph *graph = placer->emitter->graph;
  if (original == placer->emitter->kernel->row)
    return placer->fragment->row;
  if (original == placer->emitter->kernel->column)
    return placer->fragment->column;
  if (original->op == TX_OP_LOAD && node->op == TX_OP_LOAD)
    return place_load(placer, original, node);
  // Even a check that uses no index is only for elements that exist: it may read a reduction over none.
  return original->op == TX_OP_CHECK ? tx_restrict_check(graph, node, placer->fragment->valid) : node;
}

tx_kernel tx_kernel_on(tx_emitter *emitter, const tx_fragment *fragment) {
  tx_kernel placed = *emitter->kernel;
  tx_kernel_rewrite(emitter->graph, &placed, place_node, &(fragment_placer){emitter, fragment});
  emitter->user_names = placed.names;
  return placed;
}

tx_expr tx_expr_on(tx_emitter *emitter, const tx_fragment *fragment, tx_expr expr) {
  tx_rewrite(emitter->graph, &expr, 1, place_node, &(fragment_placer){emitter, fragment});
  return expr;
}

static const char *subscripts(tx_emitter *emitter, const tx_fragment *fragment, unsigned loops,
                              bool extents) {
  tx_writer text = {.context = emitter->context};
  if (loops & TX_LOOP_STEP)
    tx_write(&text, extents ? "[%" PRId64 "]" : "[step]", fragment->step->range.high + 1);
  if (loops & TX_LOOP_LANE)
    tx_write(&text, extents ? "[%" PRId64 "]" : "[lane]", fragment->lane->range.high + 1);
  return tx_written(&text);
}

static const char *raw_load(tx_emitter *emitter, tx_expr load) {
  tx_c_expr operands[4];
  for (int k = 0; k < load->count; k++)
    operands[k] = tx_to_c(emitter, load->operands[k]);
  return tx_raw_load(emitter, load, operands);
}

// Loads that depend on the same loops share one nest of them. A fragment of one step may be inside such a
// loop.
static void fetch_together(tx_emitter *emitter, const tx_fragment *fragment, tx_exprs loads, unsigned used,
                           tx_map *places) {
  tx_expr none = tx_integer(emitter->graph, 0);
  unsigned loops = used & TX_LOOP_STEP && !tx_loop_of(fragment->step) ? used & ~(unsigned)TX_LOOP_STEP : used;
  TX_EACH (load, loads) {
    const char *name = tx_users_name(emitter, (*load)->stage->name, "held"),
               *place =
                   tx_format(emitter->context, "%s%s", name, subscripts(emitter, fragment, loops, false));
    tx_map_put(emitter->context, places, *load, place);
    if (loops)
      TX_LINE(emitter, "%s %s%s;", tx_raw_type(emitter, *load), name,
              subscripts(emitter, fragment, loops, true));
    tx_name_as(emitter, *load, tx_loaded_value(emitter, *load, place), used);
  }
  tx_open_loop(emitter, loops & TX_LOOP_STEP ? fragment->step : none);
  tx_open_loop(emitter, loops & TX_LOOP_LANE ? fragment->lane : none);
  TX_EACH (load, loads) {
    const char *text = raw_load(emitter, *load);
    TX_LINE(emitter, "%s%s = %s;", loops ? "" : "const auto ", (const char *)tx_map_get(places, *load), text);
  }
  tx_close(emitter);
  tx_close(emitter);
}

// What all rows share comes from the cache.
static bool can_wait(const tx_emitter *emitter, const tx_fragment *fragment, tx_expr load, unsigned loops) {
  const tx_kernel *kernel = emitter->kernel;
  return fragment->has_register_pressure && loops & TX_LOOP_STEP &&
         tx_extent(kernel->row)->range.high > FEW_ROWS &&
         tx_stage_elements(load->stage) <= tx_extent(kernel->column)->range.high;
}

tx_map tx_fetch_loads(tx_emitter *emitter, const tx_fragment *fragment, tx_exprs roots) {
  tx_exprs nodes = tx_nodes(emitter->graph, roots.items, roots.count);
  tx_map loops = tx_find_loops(emitter, nodes), places = {0};
  // A load's address depends on no loop that the load does not, so this order puts it after those that it
  // needs.
  for (unsigned wanted = 0; wanted < TX_LOOP_UNKNOWN; wanted++) {
    tx_exprs loads = {0};
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_LOAD && !tx_declaration_of(emitter, *node) &&
          tx_bits_at(&loops, *node) == wanted && !can_wait(emitter, fragment, *node, wanted))
        TX_PUSH(emitter->context, loads, *node);
    if (loads.count > 0)
      fetch_together(emitter, fragment, loads, wanted, &places);
  }
  return places;
}

void tx_prefetch_fragment(tx_emitter *emitter, const tx_fragment *fragment) {
  tx_access_analysis analysis = tx_analyze_accesses(emitter->graph, &emitter->plan->variant, emitter->kernel);
  tx_open_loop(emitter, fragment->step);
  TX_EACH (access, analysis.accesses) {
    tx_expr load = tx_is_streamed(&analysis, access) ? tx_expr_on(emitter, fragment, access->load) : NULL;
    if (!load || load->op != TX_OP_LOAD)
      continue;
    tx_open_if(emitter, load->operands[1]);
    const char *offset = tx_text(emitter, load->operands[0]);
    TX_LINE(emitter, "prefetch_line(&%s[%s]);", tx_pointer_to(emitter, load->stage, false), offset);
    tx_close(emitter);
  }
  tx_close(emitter);
}

void tx_add_stores(tx_emitter *emitter, tx_elements *elements, const tx_kernel *placed, int pass) {
  TX_EACH (store, placed->stores)
    if (store->per_row ? pass < 0 : tx_pass_under(store->pass, emitter->schedule) == pass)
      TX_PUSH(emitter->context, elements->stores, *store);
}

tx_exprs tx_element_roots(tx_emitter *emitter, const tx_elements *elements) {
  tx_exprs roots = elements->values;
  TX_UNSHARE(emitter->context, roots);
  TX_EACH (store, elements->stores) {
    TX_PUSH(emitter->context, roots, store->value);
    if (store->stage->target) {
      TX_PUSH(emitter->context, roots, store->offset);
      TX_PUSH(emitter->context, roots, store->wanted);
    }
  }
  return roots;
}

void tx_begin_elements(tx_emitter *emitter, tx_elements *elements) {
  const tx_fragment *fragment = elements->fragment;
  tx_exprs roots = tx_element_roots(emitter, elements);
  tx_declare_invariant(emitter, roots);
  tx_open_loop(emitter, fragment->step);
  tx_open_if(emitter, fragment->valid);
  tx_declare_invariant(emitter, roots);
  elements->vectors = TX_NEW_ARRAY(emitter->context, const char *, elements->stores.count);
  for (int k = 0; k < elements->stores.count; k++) {
    const tx_kernel_store *store = &elements->stores.items[k];
    if (store->is_summed || !tx_vector_store_offset(emitter, store, fragment->lane))
      continue;
    elements->vectors[k] = tx_users_name(emitter, store->stage->name, "lanes");
    TX_LINE(emitter, "%s %s%s;", tx_cuda_type(store->value->type), elements->vectors[k],
            subscripts(emitter, fragment, TX_LOOP_LANE, true));
  }
  tx_open_loop(emitter, fragment->lane);
  tx_declare_shared(emitter, roots);
}

tx_expr tx_value_to_store(const tx_kernel_store *store) {
  tx_expr value = store->value;
  bool rounds_twice = value->op == TX_OP_CONVERT && value->target == store->stage->type &&
                      value->operands[0]->type == value->type;
  return rounds_twice ? value->operands[0] : value;
}

static void store_element(tx_emitter *emitter, const tx_kernel_store *store, const char *value) {
  const char *pointer = tx_pointer_to(emitter, store->stage, true);
  tx_open_if(emitter, store->wanted);
  const char *offset = tx_text(emitter, store->offset);
  if (tx_merges_writes(store->stage))
    TX_LINE(emitter, "atomic_%s(&%s[%s], %s);", tx_ops[tx_combine_op(store->stage->combine)].name, pointer,
            offset, value);
  else if (tx_is_narrow_float(store->stage->type))
    TX_LINE(emitter, "%s[%s] = %s(%s);", pointer, offset, tx_cuda_type(store->stage->type), value);
  else
    TX_LINE(emitter, "%s[%s] = %s;", pointer, offset, value);
  tx_close(emitter);
}

void tx_end_elements(tx_emitter *emitter, const tx_elements *elements) {
  tx_expr lane = elements->fragment->lane;
  for (int k = 0; k < elements->stores.count; k++) {
    const tx_kernel_store *store = &elements->stores.items[k];
    const char *value = tx_text(emitter, tx_value_to_store(store));
    if (store->is_summed)
      TX_LINE(emitter, "%s[%s][%s] += %s;", (const char *)tx_map_get(&emitter->column_sums, store->stage),
              tx_text(emitter, elements->fragment->step), tx_text(emitter, lane), value);
    else if (elements->vectors[k] && tx_stride_along(emitter->graph, store->offset, lane) < 0)
      TX_LINE(emitter, "%s[%" PRId64 " - lane] = %s;", elements->vectors[k], lane->range.high, value);
    else if (elements->vectors[k])
      TX_LINE(emitter, "%s[lane] = %s;", elements->vectors[k], value);
    else
      store_element(emitter, store, value);
  }
  tx_close(emitter);
  for (int k = 0; k < elements->stores.count; k++) {
    const tx_kernel_store *store = &elements->stores.items[k];
    if (!elements->vectors[k])
      continue;
    tx_open_if(emitter, store->wanted);
    const char *offset = tx_text(emitter, tx_vector_store_offset(emitter, store, lane));
    TX_LINE(emitter, "store(%s, %s, %s);", tx_pointer_to(emitter, store->stage, true), offset,
            elements->vectors[k]);
    tx_close(emitter);
  }
  tx_close(emitter);
  tx_close(emitter);
}

void tx_emit_stores(tx_emitter *emitter, const tx_fragment *fragment, int pass) {
  tx_kernel placed = tx_kernel_on(emitter, fragment);
  tx_elements elements = {.fragment = fragment};
  tx_add_stores(emitter, &elements, &placed, pass);
  tx_fetch_loads(emitter, fragment, tx_element_roots(emitter, &elements));
  tx_begin_elements(emitter, &elements);
  tx_end_elements(emitter, &elements);
}

void tx_emit_row_stores(tx_emitter *emitter, tx_expr row, tx_expr lane, tx_expr wanted) {
  tx_fragment fragment = tx_new_fragment(emitter, 1, 1);
  fragment.row = row;
  fragment.lane = lane ? lane : fragment.lane;
  TX_EACH (store, emitter->kernel->stores)
    if (store->per_row) {
      tx_open_if(emitter, wanted);
      tx_emit_stores(emitter, &fragment, -1);
      tx_close(emitter);
      return;
    }
}
