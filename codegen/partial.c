#include "codegen/partial.h"

static bool finds_position(const tx_reduction *reduction) {
  return reduction->stage->combine == TX_COMBINE_ARGMAX || reduction->stage->combine == TX_COMBINE_ARGMIN;
}

static bool is_carried(const tx_emitter *emitter, const tx_reduction *reduction) {
  return emitter->schedule->online && reduction->statistic >= 0;
}

static const char *member(tx_emitter *emitter, const char *holder, const char *field) {
  return holder ? tx_format(emitter->context, "%s.%s", holder, field) : field;
}

static void add_size(tx_partial *partial, size_t size, size_t alignment) {
  partial->size = ((partial->size + alignment - 1) & ~(alignment - 1)) + size;
}

static tx_dtype position_type(const tx_emitter *emitter) {
  return tx_emitted_type(tx_extent(emitter->kernel->column));
}

static size_t field_alignment(const tx_emitter *emitter, const tx_reduction *reduction) {
  int position = finds_position(reduction) ? tx_type_bytes(position_type(emitter)) : 0;
  return (size_t)TX_MAX(tx_type_bytes(reduction->term->type), position);
}

static void declare_field(tx_emitter *emitter, tx_partial *partial, const tx_reduction *reduction,
                          const char *name) {
  tx_dtype type = reduction->term->type;
  const char *identity = tx_text(
      emitter, tx_constant(emitter->graph, type, tx_combine_identity(reduction->stage->combine, type)));
  if (finds_position(reduction))
    TX_LINE(emitter, "Ranked<%s, %s> %s = {%s%s};", tx_cuda_type(type), tx_cuda_type(position_type(emitter)),
            name, identity, emitter->visits_in_order ? ", 0" : "");
  else
    TX_LINE(emitter, "%s %s = %s;", tx_cuda_type(type), name, identity);
  size_t bytes = field_alignment(emitter, reduction);
  add_size(partial, finds_position(reduction) ? 2 * bytes : bytes, bytes);
}

static void combine_into(tx_emitter *emitter, const tx_reduction *reduction, const char *field,
                         tx_expr term) {
  tx_graph *graph = emitter->graph;
  tx_expr old = tx_named_value(emitter, term->type, field);
  tx_op op = tx_combine_op(reduction->stage->combine);
  bool fuses = op == TX_OP_ADD && term->op == TX_OP_MULTIPLY && tx_is_float(term->type) &&
               !tx_declaration_of(emitter, term);
  tx_expr combined = fuses
                         ? tx_apply(graph, TX_OP_FMA, (tx_expr[]){term->operands[0], term->operands[1], old})
                         : tx_binary(graph, op, old, term);
  const char *text = tx_text(emitter, combined);
  TX_LINE(emitter, "%s = %s;", field, text);
}

static void rank_into(tx_emitter *emitter, const tx_reduction *reduction, const char *field,
                      const char *rival) {
  TX_LINE(emitter, "%s.%s(%s);", field,
          reduction->stage->combine == TX_COMBINE_ARGMAX ? "keep_highest" : "keep_lowest", rival);
}

static void merge_field(tx_emitter *emitter, const tx_partial *partial, int k) {
  const tx_reduction *reduction = &emitter->kernel->reductions.items[k];
  const char *field = partial->fields[k], *other = member(emitter, "other", field);
  const char *statistic = is_carried(emitter, reduction) ? partial->fields[reduction->statistic] : NULL;
  if (statistic && reduction->stage->online == TX_ONLINE_SOFTMAX)
    TX_LINE(emitter, "%s = merge_rescaled(%s, %s, %s, other.%s);", field, field, statistic, other, statistic);
  else if (statistic)
    TX_LINE(emitter, "%s = merge_deviations(%s, %s, count, %s, other.%s, other.count);", field, field,
            statistic, other, statistic);
  else if (finds_position(reduction))
    rank_into(emitter, reduction, field, tx_format(emitter->context, "%s.value, %s.at", other, other));
  else
    combine_into(emitter, reduction, field, tx_named_value(emitter, reduction->term->type, other));
}

// An online sum comes after its statistic, and must see it before it is merged.
static void declare_merge(tx_emitter *emitter, const tx_partial *partial) {
  tx_open(emitter, tx_format(emitter->context, "__device__ void merge(const %s &other)", partial->type));
  for (int k = emitter->kernel->reductions.count - 1; k >= 0; k--)
    if (partial->fields[k])
      merge_field(emitter, partial, k);
  if (partial->has_count)
    TX_LINE(emitter, "count += other.count;");
  tx_close(emitter);
}

// The widest field's size; a struct of narrow ones is still aligned to the word that a shuffle moves.
static size_t name_fields(tx_emitter *emitter, tx_partial *partial) {
  size_t widest = 0;
  for (int k = 0; k < emitter->kernel->reductions.count; k++) {
    const tx_reduction *reduction = &emitter->kernel->reductions.items[k];
    if (tx_pass_under(reduction->pass, emitter->schedule) != partial->pass)
      continue;
    const tx_stage *stage = reduction->stage;
    partial->fields[k] =
        tx_users_name(emitter, stage->name ? stage->name : "running", tx_combine_name(stage->combine));
    partial->has_online |= is_carried(emitter, reduction);
    partial->has_count |= is_carried(emitter, reduction) && stage->online == TX_ONLINE_VARIANCE;
    widest = TX_MAX(widest, field_alignment(emitter, reduction));
  }
  return widest;
}

tx_partial tx_declare_partial(tx_emitter *emitter, int pass) {
  const tx_kernel *kernel = emitter->kernel;
  tx_partial partial = {.pass = pass,
                        .fields = TX_NEW_ARRAY(emitter->context, const char *, kernel->reductions.count)};
  size_t widest = name_fields(emitter, &partial);
  if (widest == 0)
    return partial;
  partial.type = tx_unique_name(emitter, "Partial");
  tx_write_open(&emitter->writer, "struct %s%s", widest < 4 ? "alignas(4) " : "", partial.type);
  for (int k = 0; k < kernel->reductions.count; k++)
    if (partial.fields[k])
      declare_field(emitter, &partial, &kernel->reductions.items[k], partial.fields[k]);
  if (partial.has_count) {
    size_t bytes = (size_t)tx_type_bytes(position_type(emitter));
    TX_LINE(emitter, "%s count = 0;", tx_cuda_type(position_type(emitter)));
    add_size(&partial, bytes, bytes);
    widest = TX_MAX(widest, bytes);
  }
  add_size(&partial, 0, TX_MAX(widest, 4));
  declare_merge(emitter, &partial);
  tx_write_close(&emitter->writer, ";");
  return partial;
}

void tx_declare_total(tx_emitter *emitter, tx_partial *partial, int lanes) {
  if (!partial->type)
    return;
  partial->per_lane = lanes > 1;
  partial->total = tx_unique_name(emitter, "total");
  partial->total_type =
      lanes > 1 ? tx_format(emitter->context, "Lanes<%s, %d>", partial->type, lanes) : partial->type;
  partial->total_size = partial->size * (size_t)lanes;
  TX_LINE(emitter, "%s %s;", partial->total_type, partial->total);
}

static tx_exprs some_terms(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed,
                           bool carried) {
  tx_exprs terms = {0};
  for (int k = 0; k < placed->reductions.count; k++)
    if (partial->fields[k] && is_carried(emitter, &placed->reductions.items[k]) == carried)
      TX_PUSH(emitter->context, terms, placed->reductions.items[k].term);
  return terms;
}

tx_exprs tx_terms_of(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed) {
  return some_terms(emitter, partial, placed, false);
}

void tx_accumulate(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed,
                   const tx_fragment *fragment, const char *into) {
  for (int k = 0; k < placed->reductions.count; k++) {
    const tx_reduction *reduction = &placed->reductions.items[k];
    if (!partial->fields[k] || is_carried(emitter, reduction))
      continue;
    const char *field = member(emitter, into, partial->fields[k]);
    if (finds_position(reduction)) {
      const char *value = tx_text(emitter, reduction->term), *position = tx_text(emitter, fragment->column);
      if (emitter->visits_in_order)
        TX_LINE(emitter, "keep_later_%s(%s, %s, %s);",
                reduction->stage->combine == TX_COMBINE_ARGMAX ? "highest" : "lowest", field, value,
                position);
      else
        rank_into(emitter, reduction, field, tx_format(emitter->context, "%s, %s", value, position));
    } else {
      combine_into(emitter, reduction, field, reduction->term);
    }
  }
}

void tx_bind_results(tx_emitter *emitter, const tx_partial *partial, const char *holder, unsigned loops) {
  for (int k = 0; k < emitter->kernel->reductions.count; k++) {
    const tx_reduction *reduction = &emitter->kernel->reductions.items[k];
    if (partial->fields[k])
      tx_name_as(emitter, reduction->result,
                 tx_format(emitter->context, finds_position(reduction) ? "i64(%s.%s.at)" : "%s.%s", holder,
                           partial->fields[k]),
                 loops);
  }
}

static const char *own_part(tx_emitter *emitter, const tx_partial *partial, const char *total) {
  return partial->per_lane ? tx_format(emitter->context, "%s[lane]", total) : total;
}

// The online sums of a batch are taken about the center of that batch alone.
static void accumulate_carried(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed,
                               const tx_fragment *fragment, const char *batch) {
  tx_open(emitter, NULL);
  TX_EACH (reduction, placed->reductions) {
    if (!partial->fields[reduction - placed->reductions.items] || !is_carried(emitter, reduction))
      continue;
    const char *statistic = member(emitter, batch, partial->fields[reduction->statistic]);
    const char *center = reduction->stage->online == TX_ONLINE_SOFTMAX
                             ? tx_format(emitter->context, "finite_or_zero(%s)", statistic)
                             : tx_format(emitter->context, "mean_of(%s, %s(%s.count))", statistic,
                                         tx_cuda_type(reduction->term->type), batch);
    if (!partial->per_lane) {
      const char *name = tx_unique_name(emitter, "center");
      TX_LINE(emitter, "const %s %s = %s;", tx_cuda_type(reduction->term->type), name, center);
      center = name;
    }
    tx_name_as(emitter, reduction->center, center, partial->per_lane ? TX_LOOP_LANE : 0);
  }
  tx_elements elements = {.fragment = fragment, .values = some_terms(emitter, partial, placed, true)};
  tx_begin_elements(emitter, &elements);
  for (int k = 0; k < placed->reductions.count; k++)
    if (partial->fields[k] && is_carried(emitter, &placed->reductions.items[k]))
      combine_into(emitter, &placed->reductions.items[k], member(emitter, batch, partial->fields[k]),
                   placed->reductions.items[k].term);
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
}

void tx_reduce_fragments(tx_emitter *emitter, const tx_partial *partial, const tx_fragment *fragments,
                         int count) {
  tx_kernel *placed = TX_NEW_ARRAY(emitter->context, tx_kernel, count);
  tx_elements *elements = TX_NEW_ARRAY(emitter->context, tx_elements, count);
  for (int k = 0; k < count; k++) {
    placed[k] = tx_kernel_on(emitter, &fragments[k]);
    elements[k] =
        (tx_elements){.fragment = &fragments[k], .values = tx_terms_of(emitter, partial, &placed[k])};
    tx_add_stores(emitter, &elements[k], &placed[k], partial->pass);
    tx_fetch_loads(emitter, &fragments[k], tx_element_roots(emitter, &elements[k]));
    tx_fetch_loads(emitter, &fragments[k], some_terms(emitter, partial, &placed[k], true));
  }
  const char *batch = partial->has_online ? tx_unique_name(emitter, "batch") : partial->total;
  if (partial->has_online)
    TX_LINE(emitter, "%s %s;", partial->total_type, batch);
  for (int k = 0; k < count; k++) {
    emitter->user_names = placed[k].names;
    tx_begin_elements(emitter, &elements[k]);
    tx_accumulate(emitter, partial, &placed[k], &fragments[k], own_part(emitter, partial, batch));
    if (partial->has_count)
      TX_LINE(emitter, "%s.count += 1;", own_part(emitter, partial, batch));
    tx_end_elements(emitter, &elements[k]);
  }
  if (!partial->has_online)
    return;
  for (int k = 0; k < count; k++)
    accumulate_carried(emitter, partial, &placed[k], &fragments[k], own_part(emitter, partial, batch));
  TX_LINE(emitter, "%s.merge(%s);", partial->total, batch);
}

void tx_finish_total(tx_emitter *emitter, const tx_partial *partial) {
  tx_bind_results(emitter, partial, own_part(emitter, partial, partial->total),
                  partial->per_lane ? TX_LOOP_LANE : 0);
}

void tx_merge_split(tx_emitter *emitter, const tx_partial *partial, int threads_per_row, tx_expr group,
                    tx_expr part, int64_t groups, const char *slots) {
  const tx_schedule *schedule = emitter->schedule;
  int across = schedule->threads / threads_per_row;
  emitter->code->workspace_bytes =
      (size_t)groups * (size_t)schedule->split * (size_t)across * partial->total_size;
  emitter->code->counter_bytes = (size_t)groups * sizeof(uint32_t);
  const char *group_text = tx_text(emitter, group), *part_text = tx_text(emitter, part);
  TX_LINE(emitter, "if (!merge_parts<%d, %d, %d>(%s, %s, %s, %s, %s, %s))", threads_per_row, across,
          schedule->split, partial->total, group_text, part_text,
          tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE),
          tx_special_argument(emitter, TX_ARGUMENT_COUNTERS), slots);
  TX_LINE(emitter, "  return;");
}

void tx_scan_elements(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed,
                      tx_elements *elements, const char *running) {
  tx_begin_elements(emitter, elements);
  tx_accumulate(emitter, partial, placed, elements->fragment, running);
  tx_bind_results(emitter, partial, running, tx_open_loops(emitter));
  tx_end_elements(emitter, elements);
}
