// segment: a thread's lanes are neighbouring rows. It goes through their terms alone, or with a team.
#include "passes/schedule/segment.h"
#include "codegen/partial.h"
#include <inttypes.h>

static tx_expr placed_length(tx_emitter *emitter, const tx_fragment *fragment, tx_expr length) {
  tx_graph *graph = emitter->graph;
  length = tx_min(graph, length, tx_extent(emitter->kernel->column));
  return tx_define_index(
      emitter, "length",
      tx_expr_on(emitter, fragment, tx_binary(graph, TX_OP_MAX, length, tx_integer(graph, 0))));
}

// ---- Alone

static void reduce_alone(tx_emitter *emitter, tx_fragment fragment, int pass) {
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = emitter->params;
  tx_partial partial = tx_declare_partial(emitter, pass);
  tx_declare_total(emitter, &partial, "total", params->vector > 1 ? params->vector : 0);
  tx_expr length = placed_length(emitter, &fragment, emitter->kernel->reductions.items[pass].length);
  fragment.column = tx_add(
      graph, tx_open_range(emitter, "first", tx_integer(graph, 0), length, params->unroll), fragment.step);
  fragment.valid = tx_below(graph, fragment.column, length);
  tx_reduce_fragments(emitter, &partial, &fragment, 1);
  tx_close(emitter);
  tx_finish_total(emitter, &partial);
}

static void emit_alone(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = emitter->params;
  tx_expr vectors = tx_quotient(graph, tx_extent(emitter->kernel->row), params->vector);
  tx_set_blocks(emitter, tx_quotient_up(graph, vectors, (int64_t)params->threads * params->rounds));
  tx_expr turn = tx_add(graph, tx_times(graph, emitter->block, params->rounds),
                        tx_open_count(emitter, "ROLLED", "turn", params->rounds));
  tx_expr vector = tx_define_index(emitter, "vector",
                                   tx_add(graph, tx_times(graph, turn, params->threads), emitter->thread));
  tx_open_if(emitter, tx_below(graph, vector, vectors));
  tx_fragment fragment = tx_new_fragment(emitter, params->unroll, params->vector);
  fragment.row = tx_add(graph, tx_times(graph, vector, params->vector), fragment.lane);
  for (int pass = 0; pass < emitter->kernel->reductions.count; pass++)
    reduce_alone(emitter, fragment, pass);
  tx_emit_row_stores(emitter, fragment.row, fragment.lane, tx_boolean(graph, true));
  tx_close(emitter);
  tx_close(emitter);
}

// ---- In teams

typedef struct {
  tx_emitter *emitter;
  const tx_segment_params *params;
  tx_expr length;
  tx_expr span, vectors; // the rows that share a length, and their vectors
  tx_expr per_span, bundles;
  tx_partial partial;
} team_writer;

// A thread's share of a bundle.
typedef struct {
  tx_fragment fragment; // whose rows exist, though they may be another thread's
  tx_expr has_rows;
  tx_expr member; // among those along the terms
  int along;
} team_share;

// Of some C whose value is from 0 to `most`.
static tx_expr declare_number(tx_emitter *emitter, const char *name, const char *value, int64_t most) {
  name = tx_unique_name(emitter, name);
  tx_expr index = tx_named_index(emitter, name, most + 1);
  TX_LINE(emitter, "const %s %s = %s;", tx_cuda_type(tx_emitted_type(index)), name, value);
  return index;
}

static team_share share_of(const team_writer *writer, tx_expr bundle, tx_expr place, int along) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = writer->params;
  tx_expr vector =
      tx_add(graph, tx_times(graph, tx_binary(graph, TX_OP_MODULO, bundle, writer->per_span), params->across),
             tx_remainder(graph, place, params->across));
  team_share share = {tx_new_fragment(emitter, params->unroll, params->vector),
                      tx_below(graph, vector, writer->vectors),
                      tx_remainder(graph, tx_quotient(graph, place, params->across), along), along};
  vector = tx_define_index(emitter, "vector", tx_min(graph, vector, tx_plus(graph, writer->vectors, -1)));
  tx_expr group = tx_binary(graph, TX_OP_FLOOR_DIVIDE, bundle, writer->per_span);
  share.fragment.row = tx_add(graph, tx_multiply(graph, group, writer->span),
                              tx_add(graph, tx_times(graph, vector, params->vector), share.fragment.lane));
  return share;
}

static tx_expr length_of(const team_writer *writer, team_share share) {
  tx_graph *graph = writer->emitter->graph;
  tx_expr zero = tx_integer(graph, 0), lane = share.fragment.lane;
  share.fragment.row = tx_substitute(graph, share.fragment.row, &lane, &zero, 1);
  share.fragment.lane = zero;
  return placed_length(writer->emitter, &share.fragment, writer->length);
}

static void add_across(const team_writer *writer, const team_share *share, const tx_fragment *fragment) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = writer->params;
  const tx_kernel *kernel = emitter->kernel;
  tx_kernel summing = *kernel;
  tx_kernel_store store = kernel->stores.items[0];
  store.is_summed = true;
  summing.stores.items = &store;
  const char *type = tx_cuda_type(store.value->type);
  TX_LINE(emitter, "%s terms[%d][%d] = {};", type, params->unroll, params->vector);
  tx_map_put(emitter->context, &emitter->column_sums, store.stage, "terms");
  emitter->kernel = &summing;
  tx_emit_stores(emitter, fragment, 0);
  emitter->kernel = kernel;

  tx_fragment first = *fragment;
  first.lane = tx_integer(graph, 0);
  first.row = tx_substitute(graph, first.row, &share->fragment.lane, &first.lane, 1);
  tx_open_loop(emitter, first.step);
  TX_LINE(emitter, "const %s sum = sum_across<%d>(terms[%s]);", type, params->across,
          tx_text(emitter, first.step));
  tx_expr leads =
      tx_binary(graph, TX_OP_EQUAL, tx_remainder(graph, emitter->thread, params->across), first.lane);
  tx_open_if(emitter,
             tx_and(graph, tx_and(graph, leads, first.valid), tx_expr_on(emitter, &first, store.wanted)));
  const char *offset = tx_text(emitter, tx_expr_on(emitter, &first, store.offset));
  TX_LINE(emitter, "atomic_add(&%s[%s], sum);", tx_pointer_to(emitter, store.stage, true), offset);
  tx_close(emitter);
  tx_close(emitter);
}

// Goes through the terms from `first` to before `end`, and merges the team's totals.
static void take_terms(team_writer *writer, const team_share *share, tx_expr first, tx_expr end) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = writer->params;
  tx_declare_total(emitter, &writer->partial, "total", params->vector > 1 ? params->vector : 0);
  tx_expr last_step = end;
  if (params->sums_across && share->along * params->across < 32) {
    TX_LINE(emitter, "const int longest = longest_in_warp(%s);", tx_text(emitter, end));
    last_step = tx_named_index(emitter, "longest", end->range.high + 1);
  }
  tx_fragment fragment = share->fragment;
  tx_expr start = tx_open_range(emitter, "first", first, last_step, (int64_t)share->along * params->unroll);
  const char *own =
      tx_format(emitter->context, "opaque(%s)", tx_text(emitter, tx_add(graph, start, share->member)));
  fragment.column = tx_add(graph, declare_number(emitter, "term", own, end->range.high + share->along),
                           tx_times(graph, fragment.step, share->along));
  fragment.valid = tx_and(graph, share->has_rows, tx_below(graph, fragment.column, end));
  if (params->sums_across)
    add_across(writer, share, &fragment);
  else
    tx_reduce_fragments(emitter, &writer->partial, &fragment, 1);
  tx_close(emitter);
  if (writer->partial.type && share->along > 1)
    TX_LINE(emitter, "merge_along<%d, %d>(%s);", share->along, params->across, writer->partial.total);
}

static void store_results(const team_writer *writer, const team_share *share, tx_expr wanted) {
  tx_graph *graph = writer->emitter->graph;
  tx_expr leads = tx_binary(graph, TX_OP_EQUAL, share->member, tx_integer(graph, 0));
  tx_finish_total(writer->emitter, &writer->partial);
  tx_emit_row_stores(writer->emitter, share->fragment.row, share->fragment.lane,
                     tx_and(graph, tx_and(graph, leads, share->has_rows), wanted));
}

static int bundles_per_warp(const tx_segment_params *params) {
  return 32 / (params->across * params->along) * params->rounds;
}

static tx_expr define_bundle(const team_writer *writer, tx_expr bundle) {
  tx_graph *graph = writer->emitter->graph;
  return tx_define_index(writer->emitter, "bundle",
                         tx_min(graph, bundle, tx_plus(graph, writer->bundles, -1)));
}

// Each lane finds the length of one of its warp's bundles, so that they are all loaded at once. `kept` is -1
// where that does not exist or is left to the helpers.
static void measure_bundles(const team_writer *writer, tx_expr first) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr lane = tx_remainder(graph, emitter->thread, 32), own = tx_add(graph, first, lane);
  TX_LINE(emitter, "int kept = -1;");
  tx_open(emitter,
          tx_format(emitter->context, "if (%s)",
                    tx_text(emitter, tx_and(graph, tx_below(graph, own, writer->bundles),
                                            tx_below(graph, lane,
                                                     tx_integer(graph, bundles_per_warp(writer->params)))))));
  tx_expr bundle = define_bundle(writer, own);
  const char *length = tx_text(emitter, length_of(writer, share_of(writer, bundle, tx_integer(graph, 0), 1)));
  if (writer->params->helpers) {
    TX_LINE(emitter, "if (%s > %d)", length, writer->params->longest);
    TX_LINE(emitter, "  long_rows.add(%s, %s);", tx_text(emitter, bundle), length);
    TX_LINE(emitter, "else");
  }
  TX_LINE(emitter, "%skept = %s;", writer->params->helpers ? "  " : "", length);
  tx_close(emitter);
}

static void take_tile(team_writer *writer, tx_expr tile) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = writer->params;
  int team = params->across * params->along;
  tx_expr warp =
      tx_add(graph, tx_times(graph, tile, params->threads / 32), tx_quotient(graph, emitter->thread, 32));
  tx_expr first = tx_define_index(emitter, "first_bundle", tx_times(graph, warp, bundles_per_warp(params)));
  measure_bundles(writer, first);
  tx_expr nth =
      tx_add(graph, tx_times(graph, tx_open_count(emitter, "ROLLED", "turn", params->rounds), 32 / team),
             tx_quotient(graph, tx_remainder(graph, emitter->thread, 32), team));
  TX_LINE(emitter, "const int taken = __shfl_sync(~0u, kept, %s), end = maximum(taken, 0);",
          tx_text(emitter, nth));
  team_share share =
      share_of(writer, define_bundle(writer, tx_add(graph, first, nth)), emitter->thread, params->along);
  take_terms(writer, &share, tx_integer(graph, 0), tx_named_index(emitter, "end", params->longest + 1));
  store_results(writer, &share, tx_named_value(emitter, TX_BOOL, "(taken >= 0)"));
  tx_close(emitter);
}

// ---- Helpers

static int count_bits(double most) { return (int)floor(log2(fmax(most, 1))) + 1; }

static int count_windows(const tx_segment_params *params) { return params->helpers * (params->threads / 32); }

// A unit is one step of a warp, or more if the tally could overflow. The workspace has an entry for each
// bundle, and then the slots for merging.
static void declare_long_rows(const team_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_segment_params *params = writer->params;
  double bundles = (double)writer->bundles->range.high,
         extent = (double)tx_most_values(emitter->kernel->column);
  int64_t unit = (int64_t)(32 / params->across) * params->unroll;
  while ((double)unit < extent &&
         count_bits(bundles) + count_bits(bundles * ceil(extent / (double)unit)) > 63)
    unit *= 2;
  emitter->code->counter_bytes = (size_t)(5 + count_windows(params)) * sizeof(uint32_t);
  emitter->code->workspace_bytes = (size_t)bundles * sizeof(uint64_t) + (size_t)2 * count_windows(params) *
                                                                            params->across * params->vector *
                                                                            writer->partial.size;
  TX_LINE(emitter, "LongRows<%d, %" PRId64 ", %d> long_rows{%s, static_cast<u64 *>(%s)};",
          count_bits(bundles), unit, count_windows(params),
          tx_special_argument(emitter, TX_ARGUMENT_COUNTERS),
          tx_special_argument(emitter, TX_ARGUMENT_WORKSPACE));
}

static void help(team_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_segment_params *params = writer->params;
  int64_t extent = tx_most_values(emitter->kernel->column);
  tx_open(emitter, "while (long_rows.take_part())");
  tx_expr bundle = declare_number(emitter, "bundle", "long_rows.bundle", writer->bundles->range.high - 1);
  team_share share = share_of(writer, bundle, emitter->thread, 32 / params->across);
  const char *end = tx_format(emitter->context, "minimum<i64>(long_rows.end, %s)",
                              tx_text(emitter, length_of(writer, share)));
  tx_expr first = declare_number(emitter, "start", "long_rows.first", extent);
  take_terms(writer, &share, first, declare_number(emitter, "stop", end, extent));
  if (writer->partial.type) {
    TX_LINE(emitter,
            "const bool is_last = long_rows.merge_with_others<%d>(%s, reinterpret_cast<decltype(%s) "
            "*>(long_rows.entries + %" PRId64 "));",
            params->across, writer->partial.total, writer->partial.total, writer->bundles->range.high);
    store_results(writer, &share, tx_named_value(emitter, TX_BOOL, "is_last"));
  }
  tx_close(emitter);
}

// A helper may wait only for tiles that have been started, so blocks are numbered by ticket.
static void emit_with_helpers(team_writer *writer, tx_expr tiles) {
  tx_emitter *emitter = writer->emitter;
  tx_set_grid(emitter, tx_plus(emitter->graph, tiles, writer->params->helpers));
  declare_long_rows(writer);
  TX_LINE(emitter, "const int ticket = take_ticket(long_rows.counters, %s), tiles = gridDim.x - %d;",
          tx_shared_array(emitter, "int", sizeof(int)), writer->params->helpers);
  tx_open(emitter, "if (ticket < tiles)");
  take_tile(writer, tx_named_index(emitter, "ticket", tiles->range.high));
  TX_LINE(emitter, "long_rows.end_tile();");
  TX_LINE(emitter, "return;");
  tx_close(emitter);
  TX_LINE(emitter, "long_rows.start_helping(tiles, ticket - tiles);");
  help(writer);
}

static void emit_teams(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_segment_params *params = emitter->params;
  tx_bundling bundling = tx_find_bundling(graph, emitter->kernel);
  team_writer writer = {emitter, params, .length = bundling.length, .span = bundling.span};
  writer.vectors = tx_quotient(graph, writer.span, params->vector);
  writer.per_span = tx_quotient_up(graph, writer.vectors, params->across);
  writer.bundles = tx_multiply(graph, bundling.spans, writer.per_span);
  writer.partial = tx_declare_partial(emitter, 0);
  tx_expr tiles =
      tx_quotient_up(graph, writer.bundles, (int64_t)bundles_per_warp(params) * (params->threads / 32));
  if (params->helpers) {
    emit_with_helpers(&writer, tiles);
    return;
  }
  tx_set_blocks(emitter, tiles);
  take_tile(&writer, emitter->block);
}

static void emit(tx_emitter *emitter) {
  const tx_segment_params *params = emitter->params;
  (params->along ? emit_teams : emit_alone)(emitter);
}

const tx_template tx_segment_template = {
    .name = "segment",
    .reason = "it goes through segments whose lengths are data",
    .takes_segments = true,
    .works_in_place = true,
    .estimate = tx_estimate_segment,
    .lower = tx_lower_segment,
    .list_schedules = tx_list_segment,
    .describe = tx_describe_segment,
    .emit = emit,
};
