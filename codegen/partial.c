#include "codegen/partial.h"
#include "passes/schedule/column.h"

// The value whose position it finds; NULL if it finds none.
static const char *sought(const tx_reduction *reduction) {
  tx_combine combine = reduction->stage->combine;
  return combine == TX_COMBINE_ARGMAX ? "highest" : combine == TX_COMBINE_ARGMIN ? "lowest" : NULL;
}

static const char *member(tx_emitter *emitter, const char *holder, const char *field) {
  return tx_format(emitter->context, "%s.%s", holder, field);
}

// Lays out so many values of this size at the end of the struct.
static void add_members(tx_partial *partial, int bytes, int count) {
  partial->size = ((partial->size + bytes - 1) & ~(bytes - 1)) + count * bytes;
  partial->alignment = TX_MAX(partial->alignment, bytes);
}

static tx_dtype position_type(const tx_emitter *emitter) {
  return tx_emitted_type(tx_extent(emitter->kernel->column));
}

static void declare_field(tx_emitter *emitter, const tx_reduction *reduction, const char *name) {
  tx_dtype type = reduction->term->type;
  const char *identity = tx_text(
      emitter, tx_constant(emitter->graph, type, tx_combine_identity(reduction->stage->combine, type)));
  if (sought(reduction))
    TX_LINE(emitter, "Ranked<%s, %s> %s = {%s%s};", tx_cuda_type(type), tx_cuda_type(position_type(emitter)),
            name, identity, emitter->visits_in_order ? ", 0" : "");
  else
    TX_LINE(emitter, "%s %s = %s;", tx_cuda_type(type), name, identity);
}

// A masked term is added under a predicate, which saves choosing between it and zero.
static tx_expr with_term(tx_emitter *emitter, tx_op op, tx_expr old, tx_expr term) {
  tx_graph *graph = emitter->graph;
  bool looks_into = op == TX_OP_ADD && tx_is_float(term->type) && !tx_declaration_of(emitter, term);
  if (looks_into && term->op == TX_OP_SELECT && tx_equals_real(term->operands[2], 0))
    return tx_select(graph, term->operands[0], with_term(emitter, op, old, term->operands[1]), old);
  return looks_into && term->op == TX_OP_MULTIPLY
             ? tx_apply(graph, TX_OP_FMA, (tx_expr[]){term->operands[0], term->operands[1], old})
             : tx_binary(graph, op, old, term);
}

static void combine_into(tx_emitter *emitter, const tx_reduction *reduction, const char *field,
                         tx_expr term) {
  tx_expr combined = with_term(emitter, tx_combine_op(reduction->stage->combine),
                               tx_named_value(emitter, term->type, field), term);
  const char *text = tx_text(emitter, combined);
  TX_LINE(emitter, "%s = %s;", field, text);
}

static void merge_field(tx_emitter *emitter, const tx_partial_field *merged) {
  const tx_reduction *reduction = merged->reduction;
  const char *field = merged->name, *statistic = merged->statistic, *other = member(emitter, "other", field);
  if (statistic && reduction->stage->online == TX_ONLINE_SOFTMAX)
    TX_LINE(emitter, "%s = merge_rescaled(%s, %s, %s, other.%s);", field, field, statistic, other, statistic);
  else if (statistic)
    TX_LINE(emitter, "%s = merge_deviations(%s, %s, count, %s, other.%s, other.count);", field, field,
            statistic, other, statistic);
  else if (sought(reduction))
    TX_LINE(emitter, "%s.keep_%s(%s.value, %s.at);", field, sought(reduction), other, other);
  else
    combine_into(emitter, reduction, field, tx_named_value(emitter, reduction->term->type, other));
}

// An online sum comes after its statistic, and must see it before it is merged.
static void declare_merge(tx_emitter *emitter, const tx_partial *partial) {
  tx_open(emitter, tx_format(emitter->context, "__device__ void merge(const %s &other)", partial->type));
  for (int k = partial->fields.count - 1; k >= 0; k--)
    merge_field(emitter, &partial->fields.items[k]);
  if (partial->has_count)
    TX_LINE(emitter, "count += other.count;");
  tx_close(emitter);
}

static void add_field(tx_emitter *emitter, tx_partial *partial, int number) {
  const tx_reduction *reduction = &emitter->kernel->reductions.items[number];
  const tx_stage *stage = reduction->stage;
  const char *name =
      tx_users_name(emitter, stage->name ? stage->name : "running", tx_combine_name(stage->combine));
  const char *statistic = NULL;
  TX_EACH (earlier, partial->fields)
    statistic =
        emitter->schedule->online && earlier->number == reduction->statistic ? earlier->name : statistic;
  partial->has_online |= statistic != NULL;
  partial->has_count |= statistic && stage->online == TX_ONLINE_VARIANCE;
  TX_PUSH(emitter->context, partial->fields, (tx_partial_field){number, reduction, name, statistic});
  int position = sought(reduction) ? tx_type_bytes(position_type(emitter)) : 0;
  add_members(partial, TX_MAX(tx_type_bytes(reduction->term->type), position), position ? 2 : 1);
}

tx_partial tx_declare_partial(tx_emitter *emitter, int pass) {
  tx_partial partial = {.pass = pass};
  for (int k = 0; k < emitter->kernel->reductions.count; k++)
    if (tx_pass_under(emitter->kernel->reductions.items[k].pass, emitter->schedule) == pass)
      add_field(emitter, &partial, k);
  if (partial.fields.count == 0)
    return partial;
  partial.type = tx_unique_name(emitter, "Partial");
  // A struct of narrow fields is still aligned to the word that a shuffle moves.
  tx_write_open(&emitter->writer, "struct %s%s", partial.alignment < 4 ? "alignas(4) " : "", partial.type);
  TX_EACH (field, partial.fields)
    declare_field(emitter, field->reduction, field->name);
  if (partial.has_count) {
    TX_LINE(emitter, "%s count = 0;", tx_cuda_type(position_type(emitter)));
    add_members(&partial, tx_type_bytes(position_type(emitter)), 1);
  }
  add_members(&partial, TX_MAX(partial.alignment, 4), 0);
  declare_merge(emitter, &partial);
  tx_write_close(&emitter->writer, ";");
  return partial;
}

static const char *total_type(tx_emitter *emitter, const tx_partial *partial) {
  return partial->lanes ? tx_format(emitter->context, "Lanes<%s, %d>", partial->type, partial->lanes)
                        : partial->type;
}

static int total_size(const tx_partial *partial) { return partial->size * TX_MAX(partial->lanes, 1); }

void tx_declare_total(tx_emitter *emitter, tx_partial *partial, const char *name, int lanes) {
  if (!partial->type)
    return;
  partial->lanes = lanes;
  partial->total = tx_unique_name(emitter, name);
  TX_LINE(emitter, "%s %s;", total_type(emitter, partial), partial->total);
}

const char *tx_total_slots(tx_emitter *emitter, const tx_partial *partial, int bytes) {
  return tx_shared_array(emitter, total_type(emitter, partial), bytes);
}

static tx_expr term_of(const tx_loaded_fragment *loaded, const tx_partial_field *field) {
  return loaded->kernel.reductions.items[field->number].term;
}

static tx_exprs terms_of(tx_emitter *emitter, const tx_partial *partial, const tx_loaded_fragment *loaded,
                         bool online) {
  tx_exprs terms = {0};
  TX_EACH (field, partial->fields)
    if ((field->statistic != NULL) == online)
      TX_PUSH(emitter->context, terms, term_of(loaded, field));
  return terms;
}

tx_loaded_fragment tx_load_fragment(tx_emitter *emitter, const tx_partial *partial,
                                    const tx_fragment *fragment) {
  tx_loaded_fragment loaded = {tx_kernel_on(emitter, fragment), {.fragment = fragment}};
  loaded.elements.values = terms_of(emitter, partial, &loaded, false);
  tx_add_stores(emitter, &loaded.elements, &loaded.kernel, partial->pass);
  tx_fetch_loads(emitter, fragment, tx_element_roots(emitter, &loaded.elements));
  tx_fetch_loads(emitter, fragment, terms_of(emitter, partial, &loaded, true));
  return loaded;
}

void tx_accumulate(tx_emitter *emitter, const tx_partial *partial, const tx_loaded_fragment *loaded,
                   const char *into) {
  TX_EACH (field, partial->fields) {
    const char *place = member(emitter, into, field->name);
    if (!sought(field->reduction)) {
      if (!field->statistic)
        combine_into(emitter, field->reduction, place, term_of(loaded, field));
      continue;
    }
    const char *value = tx_text(emitter, term_of(loaded, field));
    const char *position = tx_text(emitter, loaded->elements.fragment->column);
    if (emitter->visits_in_order)
      TX_LINE(emitter, "keep_later_%s(%s, %s, %s);", sought(field->reduction), place, value, position);
    else
      TX_LINE(emitter, "%s.keep_%s(%s, %s);", place, sought(field->reduction), value, position);
  }
}

void tx_bind_results(tx_emitter *emitter, const tx_partial *partial, const char *holder, unsigned loops) {
  TX_EACH (field, partial->fields) {
    const char *result = member(emitter, holder, field->name);
    result = sought(field->reduction) ? tx_format(emitter->context, "i64(%s.at)", result) : result;
    tx_name_as(emitter, field->reduction->result, result, loops);
  }
}

static const char *own_part(tx_emitter *emitter, const tx_partial *partial, const char *total) {
  return partial->lanes ? tx_format(emitter->context, "%s[lane]", total) : total;
}

// The online sums of a batch are taken about the center of that batch alone.
static void accumulate_online(tx_emitter *emitter, const tx_partial *partial,
                              const tx_loaded_fragment *loaded, const char *batch) {
  tx_open(emitter, NULL);
  TX_EACH (field, partial->fields) {
    if (!field->statistic)
      continue;
    const char *statistic = member(emitter, batch, field->statistic),
               *type = tx_cuda_type(field->reduction->term->type);
    const char *center =
        field->reduction->stage->online == TX_ONLINE_SOFTMAX
            ? tx_format(emitter->context, "finite_or_zero(%s)", statistic)
            : tx_format(emitter->context, "mean_of(%s, %s(%s.count))", statistic, type, batch);
    if (!partial->lanes) {
      const char *name = tx_unique_name(emitter, "center");
      TX_LINE(emitter, "const %s %s = %s;", type, name, center);
      center = name;
    }
    tx_name_as(emitter, field->reduction->center, center, partial->lanes ? TX_LOOP_LANE : 0);
  }
  tx_elements elements = {.fragment = loaded->elements.fragment,
                          .values = terms_of(emitter, partial, loaded, true)};
  tx_begin_elements(emitter, &elements);
  TX_EACH (field, partial->fields)
    if (field->statistic)
      combine_into(emitter, field->reduction, member(emitter, batch, field->name), term_of(loaded, field));
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
}

void tx_reduce_fragments(tx_emitter *emitter, const tx_partial *partial, const tx_fragment *fragments,
                         int count) {
  tx_loaded_fragment *loaded = TX_NEW_ARRAY(emitter->context, tx_loaded_fragment, count);
  for (int k = 0; k < count; k++)
    loaded[k] = tx_load_fragment(emitter, partial, &fragments[k]);
  const char *batch = partial->has_online ? tx_unique_name(emitter, "batch") : partial->total;
  if (partial->has_online)
    TX_LINE(emitter, "%s %s;", total_type(emitter, partial), batch);
  for (int k = 0; k < count; k++) {
    emitter->user_names = loaded[k].kernel.names;
    tx_begin_elements(emitter, &loaded[k].elements);
    tx_accumulate(emitter, partial, &loaded[k], own_part(emitter, partial, batch));
    if (partial->has_count)
      TX_LINE(emitter, "%s.count += 1;", own_part(emitter, partial, batch));
    tx_end_elements(emitter, &loaded[k].elements);
  }
  if (!partial->has_online)
    return;
  for (int k = 0; k < count; k++)
    accumulate_online(emitter, partial, &loaded[k], own_part(emitter, partial, batch));
  TX_LINE(emitter, "%s.merge(%s);", partial->total, batch);
}

void tx_scan_fragment(tx_emitter *emitter, const tx_partial *partial, tx_loaded_fragment *loaded,
                      const char *running) {
  tx_begin_elements(emitter, &loaded->elements);
  tx_accumulate(emitter, partial, loaded, running);
  tx_bind_results(emitter, partial, running, tx_open_loops(emitter));
  tx_end_elements(emitter, &loaded->elements);
}

tx_expr tx_set_split_blocks(tx_emitter *emitter, tx_expr tiles, tx_expr *part) {
  tx_expr grid[] = {tx_integer(emitter->graph, emitter->schedule->split), tiles}, place[2];
  tx_set_blocks(emitter, tx_product(emitter->graph, grid, 2));
  tx_unflatten(emitter->graph, emitter->block, grid, 2, place);
  *part = tx_define_index(emitter, "part", place[0]);
  return tx_define_index(emitter, "tile", place[1]);
}

void tx_merge_neighbours(tx_emitter *emitter, const tx_partial *partial, int threads) {
  if (threads > 32)
    TX_LINE(emitter, "merge_warps<%d>(%s, %s);", threads / 32, partial->total,
            tx_total_slots(emitter, partial, emitter->code->threads / 32 * total_size(partial)));
  else if (threads > 1)
    TX_LINE(emitter, "merge_lanes<%d>(%s);", threads, partial->total);
}

void tx_merge_split(tx_emitter *emitter, const tx_partial *partial, int threads_per_row, tx_expr group,
                    tx_expr part, tx_expr parts, const char *slots) {
  tx_code *code = emitter->code;
  int across = code->threads / threads_per_row, block_bytes = across * total_size(partial);
  code->workspace_bytes = (size_t)(code->blocks->range.high * block_bytes);
  code->counter_bytes = (size_t)(code->blocks->range.high / parts->range.high) * sizeof(uint32_t);
  const char *group_text = tx_text(emitter, group), *part_text = tx_text(emitter, part),
             *parts_text = tx_text(emitter, parts),
             *workspace = tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE),
             *counters = tx_special_argument(emitter, TX_ARGUMENT_COUNTERS);
  if (emitter->kernel->pattern) { // each member of a batch has its own
    workspace = tx_format(emitter->context, "static_cast<char *>(%s) + i64(first_block) * %d", workspace,
                          block_bytes);
    counters = tx_format(emitter->context, "%s + first_block", counters);
  }
  int together = tx_parts_at_once(tx_divide_up(parts->range.high, threads_per_row), total_size(partial));
  TX_LINE(emitter, "if (!merge_parts<%d, %d, %d>(%s, %s, %s, %s, %s, %s, %s))", threads_per_row, across,
          together, partial->total, group_text, part_text, parts_text, workspace, counters, slots);
  TX_LINE(emitter, "  return;");
}

void tx_merge_down(tx_emitter *emitter, const tx_partial *partial, int threads_per_row, tx_expr group,
                   tx_expr part, const char *slots) {
  if (threads_per_row > 1)
    TX_LINE(emitter, "merge_down<%d, %d>(%s, %s);", threads_per_row, emitter->code->threads / threads_per_row,
            partial->total, slots);
  if (emitter->schedule->split > 1)
    tx_merge_split(emitter, partial, threads_per_row, group, part,
                   tx_integer(emitter->graph, emitter->schedule->split), slots);
}

void tx_narrow_total(tx_emitter *emitter, tx_partial *partial, const char *value) {
  partial->total = tx_unique_name(emitter, "total");
  partial->lanes = 0;
  TX_LINE(emitter, "%s %s = %s;", partial->type, partial->total, value);
}

// The words are no longer needed when the slots are, so they share their place.
void tx_exchange_and_merge_down(tx_emitter *emitter, tx_partial *partial, int threads_per_row, tx_expr group,
                                tx_expr part) {
  int threads = emitter->code->threads, sharing = threads_per_row / partial->lanes;
  const char *words =
      tx_shared_array(emitter, "u32", (int64_t)threads * TX_MAX(partial->size, 4 * partial->lanes));
  tx_narrow_total(emitter, partial,
                  tx_format(emitter->context, "merge_exchanged<%d>(%s, %s)", threads, partial->total, words));
  tx_merge_down(emitter, partial, sharing, group, part,
                tx_format(emitter->context, "reinterpret_cast<%s *>(%s)", partial->type, words));
}

void tx_finish_total(tx_emitter *emitter, const tx_partial *partial) {
  tx_bind_results(emitter, partial, own_part(emitter, partial, partial->total),
                  partial->lanes ? TX_LOOP_LANE : 0);
}
