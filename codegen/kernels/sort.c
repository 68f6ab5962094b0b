// network, select and radix: the ranking itself is in codegen/device/sort.cuh. What is written here is how a
// thread computes its words, and what becomes of a word once it has its rank.
#include "passes/schedule/sort.h"
#include "codegen/fragment.h"
#include "ir/affine.h"
#include <inttypes.h>

enum { TASK_COUNTERS = 8 }; // as in take_task

static const char *word_type(const tx_emitter *emitter) { return tx_cuda_type(tx_word_of(emitter->kernel)); }

static const char *item_of(tx_emitter *emitter, const tx_fragment *fragment) {
  return tx_format(emitter->context, "words[%s * %" PRId64 " + %s]",
                   tx_loop_of(fragment->step) ? "step" : "0", fragment->lane->range.high + 1,
                   tx_loop_of(fragment->lane) ? "lane" : "0");
}

// Fills `words` with the vectors that start at `first`, and every `stride` positions from there.
static void compute_words(tx_emitter *emitter, tx_expr row, tx_expr first, int stride) {
  tx_graph *graph = emitter->graph;
  const tx_sort_params *params = emitter->params;
  const tx_kernel *whole = emitter->kernel;
  TX_LINE(emitter, "UNROLL for (%s &word : words) word = ~%s(0);", word_type(emitter), word_type(emitter));
  emitter->kernel = whole->lowered;
  tx_open(emitter, NULL);
  tx_fragment fragment = tx_new_fragment(emitter, params->items / params->vector, params->vector);
  tx_place_fragment(emitter, &fragment, row, tx_add(graph, first, tx_times(graph, fragment.step, stride)),
                    false);
  tx_expr word = tx_kernel_on(emitter, &fragment).reductions.items[0].term;
  tx_elements elements = {.fragment = &fragment, .values = {&word, 1, 1}};
  tx_fetch_loads(emitter, &fragment, elements.values);
  tx_begin_elements(emitter, &elements);
  const char *text = tx_text(emitter, word);
  TX_LINE(emitter, "%s = %s;", item_of(emitter, &fragment), text);
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
  emitter->kernel = whole;
}

static tx_fragment one_element(tx_emitter *emitter, tx_expr row, tx_expr column) {
  tx_fragment fragment = tx_new_fragment(emitter, 1, 1);
  tx_place_fragment(emitter, &fragment, row, column, false);
  return fragment;
}

static const char *rank_of(tx_emitter *emitter, const tx_reduction *ranked, tx_expr row) {
  tx_fragment fragment = one_element(emitter, row, tx_integer(emitter->graph, 0));
  return tx_text(emitter, tx_expr_on(emitter, &fragment, ranked->nth));
}

// ---- network

// The least power of two that covers the wanted ranks.
static int count_kept(const tx_emitter *emitter) {
  const tx_sort_params *params = emitter->params;
  int64_t highest = emitter->kernel->column->range.high;
  TX_EACH (ranked, emitter->kernel->reductions)
    highest = TX_MAX(highest, ranked->nth ? ranked->nth->range.high : 0);
  int kept = 1;
  while (kept <= highest && kept < params->items * params->threads_per_row)
    kept *= 2;
  return kept;
}

static void store_single_ranks(tx_emitter *emitter, tx_expr row, tx_expr member) {
  const tx_sort_params *params = emitter->params;
  TX_EACH (ranked, emitter->kernel->reductions) {
    const char *rank = rank_of(emitter, ranked, row), *name = tx_unique_name(emitter, "found");
    TX_LINE(emitter, "const %s %s = word_of_rank<%d>(words, %s);", word_type(emitter), name,
            params->threads_per_row, rank);
    tx_name_as(emitter, ranked->result, name, 0);
  }
  tx_fragment fragment = one_element(emitter, row, tx_integer(emitter->graph, 0));
  tx_open_if(emitter, tx_below(emitter->graph, member, tx_integer(emitter->graph, 1)));
  tx_emit_stores(emitter, &fragment, 0);
  tx_close(emitter);
}

// A thread has neighbouring ranks, which it stores as vectors.
static void store_first_ranks(tx_emitter *emitter, tx_expr row, tx_expr member) {
  tx_graph *graph = emitter->graph;
  const tx_sort_params *params = emitter->params;
  const tx_kernel *kernel = emitter->kernel;
  int held = (int)TX_MIN(params->items, tx_most_values(kernel->column)), widest = 1;
  TX_EACH (store, kernel->stores)
    widest = TX_MAX(widest, tx_type_bytes(store->stage->type));
  int vector =
      (int)tx_common_divisor(tx_aligned_width(tx_extent(kernel->column), TX_VECTOR_BYTES / widest), held);
  tx_fragment fragment = tx_new_fragment(emitter, held / vector, vector);
  tx_place_fragment(
      emitter, &fragment, row,
      tx_add(graph, tx_times(graph, member, params->items), tx_times(graph, fragment.step, vector)), false);
  tx_name_as(emitter, kernel->reductions.items[0].result, item_of(emitter, &fragment),
             tx_loop_of(fragment.step) | tx_loop_of(fragment.lane));
  tx_emit_stores(emitter, &fragment, 0);
}

static void emit_network(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_sort_params *params = emitter->params;
  int per_row = params->threads_per_row, rows = params->threads / per_row, kept = count_kept(emitter);
  tx_set_blocks(emitter, tx_quotient_up(graph, tx_extent(emitter->kernel->row), rows));
  tx_expr row = tx_define_index(
      emitter, "row",
      tx_add(graph, tx_times(graph, emitter->block, rows), tx_quotient(graph, emitter->thread, per_row)));
  tx_expr member = tx_remainder(graph, emitter->thread, per_row);
  TX_LINE(emitter, "%s words[%d];", word_type(emitter), params->items);
  compute_words(emitter, row, tx_times(graph, member, params->vector), per_row * params->vector);
  int exchanged = per_row > 32 ? params->threads * TX_MIN(params->items, kept) : 0;
  TX_LINE(emitter, "sort_network<%d, %d, %d>(words, %s);", params->threads, per_row, kept,
          tx_shared_array(emitter, word_type(emitter),
                          (int64_t)exchanged * tx_type_bytes(tx_word_of(emitter->kernel))));
  (emitter->kernel->reductions.items[0].nth ? store_single_ranks : store_first_ranks)(emitter, row, member);
}

// ---- select and radix, which call back

// Opens a lambda whose first parameter is a row, and returns that.
static tx_expr open_callback(tx_emitter *emitter, const char *name, const char *parameters) {
  tx_write_open(&emitter->writer, "const auto %s = [&](int row, %s) INLINED", name, parameters);
  tx_open(emitter, NULL);
  return tx_named_index(emitter, "row", tx_most_values(emitter->kernel->row));
}

static void close_callback(tx_emitter *emitter) {
  tx_close(emitter);
  tx_write_close(&emitter->writer, ";");
}

// A thread's words of the tile that starts at `first`.
static void define_fetch(tx_emitter *emitter, tx_expr own, int stride) {
  tx_graph *graph = emitter->graph;
  const tx_sort_params *params = emitter->params;
  int tile = params->threads * params->items;
  tx_expr row = open_callback(
      emitter, "fetch",
      tx_format(emitter->context, "int tile, %s (&words)[%d]", word_type(emitter), params->items));
  tx_expr first = tx_times(
      graph, tx_named_index(emitter, "tile", tx_divide_up(tx_most_values(emitter->kernel->position), tile)),
      tile);
  compute_words(emitter, row, tx_add(graph, first, own), stride);
  close_callback(emitter);
}

static void define_config(tx_emitter *emitter, const char *constants) {
  const tx_sort_params *params = emitter->params;
  tx_write_open(&emitter->writer, "struct Config");
  TX_LINE(emitter, "using Word = %s;", word_type(emitter));
  TX_LINE(emitter, "enum { THREADS = %d, ITEMS = %d, SPLIT = %d };", params->threads, params->items,
          params->split);
  TX_LINE(emitter, "%s", constants);
  tx_write_close(&emitter->writer, ";");
}

// The blocks stay until all tasks are done.
static void run_tasks(tx_emitter *emitter, const char *function, const char *callbacks, int blocks_per_sm) {
  tx_graph *graph = emitter->graph;
  const tx_sort_params *params = emitter->params;
  tx_expr rows = tx_extent(emitter->kernel->row);
  int64_t resident = (int64_t)blocks_per_sm * emitter->plan->variant.target.multiprocessors;
  tx_set_grid(emitter, tx_min(graph, tx_times(graph, rows, params->split), tx_integer(graph, resident)));
  const char *row_count = tx_text(emitter, rows),
             *length = tx_text(emitter, tx_extent(emitter->kernel->position));
  const char *workspace = tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE);
  TX_LINE(emitter, "%s<Config>(%s, %s, %s, %s, %s);", function, row_count, length, callbacks, workspace,
          tx_special_argument(emitter, TX_ARGUMENT_COUNTERS));
}

static void define_rank_callbacks(tx_emitter *emitter) {
  const tx_kernel *kernel = emitter->kernel;
  tx_expr row = open_callback(emitter, "start", "u32 *ranks");
  for (int k = 0; k < kernel->reductions.count; k++) {
    const char *rank = rank_of(emitter, &kernel->reductions.items[k], row);
    TX_LINE(emitter, "ranks[%d] = %s;", k, rank);
  }
  close_callback(emitter);
  row = open_callback(emitter, "finish", tx_format(emitter->context, "const %s *found", word_type(emitter)));
  for (int k = 0; k < kernel->reductions.count; k++)
    tx_name_as(emitter, kernel->reductions.items[k].result, tx_format(emitter->context, "found[%d]", k), 0);
  tx_fragment fragment = one_element(emitter, row, tx_integer(emitter->graph, 0));
  tx_emit_stores(emitter, &fragment, 0);
  close_callback(emitter);
}

static void emit_select(tx_emitter *emitter) {
  const tx_sort_params *params = emitter->params;
  const tx_kernel *kernel = emitter->kernel;
  size_t rows = (size_t)tx_most_values(kernel->row), ranks = (size_t)kernel->reductions.count;
  emitter->code->shared_bytes =
      (size_t)(tx_selection_bytes(kernel) + (params->caches ? tx_cached_row_bytes(kernel, params) : 0));
  define_config(emitter, tx_format(emitter->context, "enum { RANKS = %zu, ROUNDS = %d, CACHE_OFFSET = %d };",
                                   ranks, (int)tx_divide_up(tx_ranking_of(kernel)->bits, TX_DIGIT_BITS),
                                   params->caches ? tx_selection_bytes(kernel) : 0));
  define_fetch(emitter, tx_times(emitter->graph, emitter->thread, params->vector),
               params->threads * params->vector);
  define_rank_callbacks(emitter);
  if (params->split == 1) {
    tx_set_grid(emitter, tx_extent(kernel->row));
    const char *length = tx_text(emitter, tx_extent(kernel->position));
    TX_LINE(emitter, "select_in_block<Config>(%s, fetch, start, finish);", length);
    return;
  }
  emitter->code->workspace_bytes = rows * ranks * 2 * sizeof(uint64_t);
  emitter->code->counter_bytes = (TASK_COUNTERS + rows * (ranks * TX_DIGITS + 1)) * sizeof(uint32_t);
  run_tasks(emitter, "select_in_grid", "fetch, start, finish", 1024 / params->threads);
}

static void emit_radix(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_sort_params *params = emitter->params;
  const tx_kernel *kernel = emitter->kernel;
  const tx_ranking *ranking = tx_ranking_of(kernel);
  int64_t length = tx_most_values(kernel->position),
          copies = TX_MIN(tx_divide_up(ranking->bits - ranking->low_bit, TX_DIGIT_BITS) - 1, 2);
  emitter->code->shared_bytes = (size_t)tx_radix_bytes(kernel, params);
  emitter->code->counter_bytes = TASK_COUNTERS * sizeof(uint32_t);
  emitter->code->workspace_bytes =
      (size_t)(tx_most_values(kernel->row) * (params->split * TX_DIGITS * INT64_C(4) +
                                              copies * length * tx_type_bytes(tx_word_of(kernel))));
  define_config(emitter,
                tx_format(emitter->context,
                          "enum : u64 { LOW_BIT = %d, BITS = %d, TWIN = 0x%" PRIx64 ", SHARED_BYTES = %zu };",
                          ranking->low_bit, ranking->bits, ranking->twin, emitter->code->shared_bytes));
  tx_expr warp = tx_quotient(graph, emitter->thread, 32);
  define_fetch(emitter,
               tx_add(graph, tx_times(graph, warp, INT64_C(32) * params->items),
                      tx_remainder(graph, emitter->thread, 32)),
               32);
  tx_expr row =
      open_callback(emitter, "finish", tx_format(emitter->context, "int rank, %s word", word_type(emitter)));
  tx_name_as(emitter, kernel->reductions.items[0].result, "word", 0);
  tx_fragment fragment = one_element(emitter, row, tx_named_index(emitter, "rank", length));
  tx_emit_stores(emitter, &fragment, 0);
  close_callback(emitter);
  run_tasks(emitter, "radix_sort", "fetch, finish", params->blocks_per_sm);
}

const tx_template tx_network_template = {
    .name = "network",
    .reason = "it sorts rows that fit in registers",
    .takes_rankings = true,
    .estimate = tx_estimate_network,
    .lower = tx_lower_ranking,
    .list_schedules = tx_list_network,
    .describe = tx_describe_ranking,
    .emit = emit_network,
};

const tx_template tx_select_template = {
    .name = "select",
    .reason = "only a few ranks of a long row are read",
    .takes_rankings = true,
    .estimate = tx_estimate_select,
    .lower = tx_lower_ranking,
    .list_schedules = tx_list_select,
    .describe = tx_describe_ranking,
    .emit = emit_select,
};

const tx_template tx_radix_template = {
    .name = "radix",
    .reason = "it sorts long rows",
    .takes_rankings = true,
    .estimate = tx_estimate_radix,
    .lower = tx_lower_ranking,
    .list_schedules = tx_list_radix,
    .describe = tx_describe_ranking,
    .emit = emit_radix,
};
