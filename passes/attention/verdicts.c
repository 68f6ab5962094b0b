// A kernel judges its mask for whole tiles by interval arithmetic (ir/analysis/box.h), which cannot see into
// data that varies within a tile. So each such part of a mask is summarised by its least and greatest value
// in each granule of queries or keys, and the same arithmetic on those makes a table of verdicts. Masks that
// are equal share their table, as the layers of a model and their backward passes do.
#include "ir/analysis/box.h"
#include "ir/analysis/logic.h"
#include "ir/attention_backward.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum {
  FEWEST_PAIRS = 1 << 24, // in whole tiles, for skipping some to pay for two more launches
  FEWEST_SHARERS = 3,     // pairs for each value of a summary that spans both queries and keys
  BUCKET_BITS = 4,
  BUCKETS = 1 << BUCKET_BITS
};

typedef struct {
  tx_graph *graph;
  const tx_stage *mask;
  unsigned rows, key;              // as bits, the axes that tiles extend along
  tx_expr granules[TX_MAX_DOMAIN]; // an index for each of those; any other axis stands for itself
  tx_exprs parts;                  // of the mask,
  TX_VECTOR(tx_ends) ends;         // and theirs in a granule
} summariser;

static bool is_tiled(const summariser *summariser, int axis) {
  return (summariser->rows | summariser->key) >> axis & 1;
}

static bool has_varying_data(const summariser *summariser, tx_expr node) {
  tx_exprs reads = tx_find_nodes(summariser->graph, node, TX_OP_READ);
  TX_EACH (read, reads)
    if ((*read)->indices & (summariser->rows | summariser->key))
      return true;
  return false;
}

static bool is_one_sided(const summariser *summariser, tx_expr node) {
  return !(node->indices & summariser->rows) || !(node->indices & summariser->key);
}

static tx_expr last_of(tx_graph *graph, tx_expr index) { return tx_plus(graph, tx_extent(index), -1); }

// ---- Summaries

// A part of the mask at each place in a granule.
typedef struct {
  tx_expr value;
  tx_exprs granule, offsets;
} samples;

// The longest runs along an axis in which a value stays the same, as in a table of blocks.
static int find_run(tx_graph *graph, tx_expr value, tx_expr axis) {
  int run = TX_GRANULE;
  for (; run > 1; run /= 2) {
    tx_expr first = tx_times(graph, tx_fresh_index(graph, tx_quotient_up(graph, tx_extent(axis), run)), run),
            offset = tx_fresh_index(graph, tx_integer(graph, run)), place = tx_add(graph, first, offset);
    if (!tx_mentions(graph, tx_substitute(graph, value, &axis, &place, 1), offset))
      break;
  }
  return run;
}

static samples sample(const summariser *summariser, tx_expr part) {
  tx_graph *graph = summariser->graph;
  samples samples = {.value = part};
  for (int k = 0; k < summariser->mask->rank; k++) {
    tx_expr axis = summariser->mask->domain[k];
    if (!(part->indices >> k & 1))
      continue;
    TX_PUSH(graph->context, samples.granule, summariser->granules[k]);
    if (!is_tiled(summariser, k))
      continue;
    int run = find_run(graph, part, axis);
    int64_t runs = tx_divide_up(TX_MIN(axis->range.high + 1, TX_GRANULE), run);
    tx_expr place = tx_times(graph, summariser->granules[k], TX_GRANULE);
    if (runs > 1) {
      tx_expr offset = tx_fresh_index(graph, tx_integer(graph, runs));
      TX_PUSH(graph->context, samples.offsets, offset);
      place = tx_min(graph, tx_add(graph, place, tx_times(graph, offset, run)), last_of(graph, axis));
    }
    samples.value = tx_substitute(graph, samples.value, &axis, &place, 1);
  }
  return samples;
}

// Appends a reduction of the term over some indices, for each value of the others, and reads it.
static tx_expr reduce(const summariser *summariser, tx_combine combine, tx_expr term, tx_exprs kept,
                      tx_exprs reduced) {
  tx_graph *graph = summariser->graph;
  tx_exprs indices = kept;
  if (reduced.count == 0)
    return term;
  TX_UNSHARE(graph->context, indices);
  TX_EACH (index, reduced)
    TX_PUSH(graph->context, indices, *index);
  tx_stage *stage =
      tx_stage_reduce(graph, term->type, combine, indices.items, kept.count, indices.count, term);
  stage->name = "summary";
  return tx_read(graph, tx_placed_like(stage, summariser->mask), kept.items);
}

// Of the samples that are `included`. If there are none, the ends are out of order.
static tx_ends find_ends(const summariser *summariser, samples samples, tx_expr included) {
  tx_graph *graph = summariser->graph;
  tx_expr ends[2];
  for (int k = 0; k < 2; k++) {
    tx_combine combine = k ? TX_COMBINE_MAX : TX_COMBINE_MIN;
    tx_dtype type = samples.value->type;
    tx_expr term = tx_select(graph, included, samples.value,
                             tx_constant(graph, type, tx_combine_identity(combine, type)));
    ends[k] = reduce(summariser, combine, term, samples.granule, samples.offsets);
  }
  return (tx_ends){ends[0], ends[1], (double)samples.value->range.high - (double)samples.value->range.low};
}

static void add_part(summariser *summariser, tx_expr part, tx_ends ends) {
  TX_PUSH(summariser->graph->context, summariser->parts, part);
  TX_PUSH(summariser->graph->context, summariser->ends, ends);
}

// A tensor with an element for each pair of each head would be read twice to no purpose.
static void summarise_whole(summariser *summariser, tx_expr part) {
  tx_graph *graph = summariser->graph;
  samples samples = sample(summariser, part);
  double points = (double)tx_count_points(graph, samples.granule.items, samples.granule.count)->range.high *
                  (double)tx_count_points(graph, samples.offsets.items, samples.offsets.count)->range.high;
  if (is_one_sided(summariser, part) || points * FEWEST_SHARERS <= tx_stage_points(summariser->mask))
    add_part(summariser, part, find_ends(summariser, samples, tx_boolean(graph, true)));
}

// ---- Equalities

// Fibonacci hashing.
static tx_expr bucket_of(tx_graph *graph, tx_expr value) {
  tx_expr golden = tx_constant(graph, TX_U32, (tx_scalar){.integer = 0x9e3779b1}),
          shift = tx_constant(graph, TX_U32, (tx_scalar){.integer = 32 - BUCKET_BITS});
  tx_expr mixed = tx_multiply(graph, tx_convert(graph, value, TX_U32), golden);
  return tx_convert(graph, tx_binary(graph, TX_OP_SHIFT_RIGHT, mixed, shift), TX_I64);
}

// The ends of the values in each bucket; one more bucket has them all.
static tx_ends find_bucket_ends(const summariser *summariser, tx_expr part, tx_expr bucket) {
  tx_graph *graph = summariser->graph;
  samples samples = sample(summariser, part);
  TX_PUSH(graph->context, samples.granule, bucket);
  return find_ends(summariser, samples,
                   tx_binary(graph, TX_OP_OR, tx_below(graph, tx_integer(graph, BUCKETS - 1), bucket),
                             tx_binary(graph, TX_OP_EQUAL, bucket_of(graph, samples.value), bucket)));
}

static tx_exprs list_granules(const summariser *summariser, unsigned axes) {
  tx_exprs granules = {0};
  for (int axis = 0; axis < summariser->mask->rank; axis++)
    if (axes >> axis & 1)
      TX_PUSH(summariser->graph->context, granules, summariser->granules[axis]);
  return granules;
}

// Ids that are not sorted have many others between them. In buckets, a granule's few are mostly alone.
static void summarise_equality(summariser *summariser, tx_expr test) {
  tx_graph *graph = summariser->graph;
  tx_expr all = tx_integer(graph, BUCKETS), each = tx_fresh_index(graph, all),
          bucket = tx_fresh_index(graph, tx_plus(graph, all, 1));
  tx_ends sides[] = {find_bucket_ends(summariser, test->operands[0], bucket),
                     find_bucket_ends(summariser, test->operands[1], bucket)};
  tx_verdict equal = tx_judge_box(graph, tx_binary(graph, TX_OP_EQUAL, test->operands[0], test->operands[1]),
                                  test->operands, sides, 2);
  tx_expr must = tx_substitute(graph, equal.always, &bucket, &all, 1),
          may = reduce(summariser, TX_COMBINE_MAX, tx_substitute(graph, equal.sometimes, &bucket, &each, 1),
                       list_granules(summariser, test->indices), (tx_exprs){&each, 1, 1});
  add_part(summariser, test,
           test->op == TX_OP_EQUAL
               ? (tx_ends){must, may, 1}
               : (tx_ends){tx_unary(graph, TX_OP_NOT, may), tx_unary(graph, TX_OP_NOT, must), 1});
}

static bool compares_ids(const summariser *summariser, tx_expr node) {
  bool compares = node->op == TX_OP_EQUAL || node->op == TX_OP_NOT_EQUAL;
  for (int k = 0; compares && k < 2; k++)
    compares = node->operands[k]->type != TX_BOOL && is_one_sided(summariser, node->operands[k]) &&
               has_varying_data(summariser, node->operands[k]);
  return compares;
}

// ---- The table

// From the root down, to the largest parts that have one side or that intervals cannot follow.
static void summarise_parts(summariser *summariser, tx_expr condition) {
  tx_context *context = summariser->graph->context;
  tx_exprs nodes = tx_nodes(summariser->graph, &condition, 1);
  tx_map reached = {0};
  tx_map_put(context, &reached, condition, condition);
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at];
    if (!tx_map_get(&reached, node) || !has_varying_data(summariser, node))
      continue;
    if (is_one_sided(summariser, node) || !tx_follows_intervals(node))
      summarise_whole(summariser, node);
    else if (compares_ids(summariser, node))
      summarise_equality(summariser, node);
    else
      for (int k = 0; k < node->count; k++)
        tx_map_put(context, &reached, node->operands[k], node);
  }
}

static tx_verdict judge(const summariser *summariser, tx_expr condition) {
  return tx_judge_box(summariser->graph, condition, summariser->parts.items, summariser->ends.items,
                      summariser->parts.count);
}

// A difference of positions might wrap for all that their type tells, but not where each granule's are close.
static tx_verdict judge_if_close(summariser *summariser, tx_expr condition) {
  tx_graph *graph = summariser->graph;
  tx_verdict wide = judge(summariser, condition);
  tx_expr are_close = tx_boolean(graph, true);
  TX_EACH (ends, summariser->ends) {
    tx_dtype type = ends->low->type;
    int64_t most = tx_type_highest(type).integer / 8;
    if (most < TX_GRANULE || ends->width <= (double)most)
      continue;
    ends->width = (double)most;
    tx_expr spread = tx_convert(graph, tx_subtract(graph, ends->high, ends->low), TX_I64);
    are_close = tx_and(graph, are_close, tx_within(graph, spread, tx_integer(graph, most)));
  }
  tx_verdict close = judge(summariser, condition);
  return (tx_verdict){tx_select(graph, are_close, close.always, wide.always),
                      tx_select(graph, are_close, close.sometimes, wide.sometimes)};
}

static tx_expr verdict_number(tx_graph *graph, tx_granule_verdict verdict) {
  return tx_constant(graph, TX_U8, (tx_scalar){.integer = verdict});
}

// In `j <= i and ids[token[j]] == ...`, the check's guard would make a part of one side depend on both.
static tx_expr confine_check(void *graph, tx_expr original, tx_expr node) {
  (void)original;
  bool spreads = node->op == TX_OP_CHECK && node->operands[1]->indices & ~node->operands[0]->indices;
  return spreads ? tx_check_for_all_users(graph, node) : node;
}

// Over the granules; or NULL if no data tells anything.
static tx_expr find_verdict(summariser *summariser) {
  tx_graph *graph = summariser->graph;
  const tx_stage *mask = summariser->mask;
  tx_expr condition = tx_all_conjuncts(graph, mask->body, mask->body);
  tx_rewrite(graph, &condition, 1, confine_check, graph);
  summarise_parts(summariser, condition);
  if (summariser->parts.count == 0)
    return NULL;
  for (int axis = 0; axis < mask->rank; axis++) {
    if (!is_tiled(summariser, axis))
      continue;
    tx_expr first = tx_times(graph, summariser->granules[axis], TX_GRANULE),
            last = tx_min(graph, tx_plus(graph, first, TX_GRANULE - 1), last_of(graph, mask->domain[axis]));
    add_part(summariser, mask->domain[axis], (tx_ends){first, last, TX_GRANULE - 1});
  }
  tx_verdict verdict = judge_if_close(summariser, condition);
  return tx_select(graph, verdict.always, verdict_number(graph, TX_HOLDS_ALWAYS),
                   tx_select(graph, verdict.sometimes, verdict_number(graph, TX_HOLDS_SOMETIMES),
                             verdict_number(graph, TX_HOLDS_NEVER)));
}

static bool is_worth_a_table(const summariser *summariser) {
  const tx_stage *mask = summariser->mask;
  double keys = tx_most_points(mask, summariser->key), rows = tx_most_points(mask, summariser->rows);
  return keys > TX_GRANULE && rows > 0 &&
         tx_is_at_least(summariser->graph, tx_stage_points(mask) / rows * TX_MAX(rows, TX_GRANULE),
                        FEWEST_PAIRS);
}

// Appends the table, and gives the composite an inner stage that reads it; or gives NULL.
static tx_stage *add_verdicts(tx_graph *graph, tx_stage *composite, const tx_stage *mask, unsigned rows) {
  summariser summariser = {graph, mask, rows, .key = 1U << (mask->rank - 1)};
  tx_exprs subscripts = {0};
  for (int k = 0; k < mask->rank; k++) {
    tx_expr axis = mask->domain[k];
    summariser.granules[k] = is_tiled(&summariser, k)
                                 ? tx_fresh_index(graph, tx_quotient_up(graph, tx_extent(axis), TX_GRANULE))
                                 : axis;
    if (mask->body->indices >> k & 1)
      TX_PUSH(graph->context, subscripts,
              tx_quotient(graph, axis, is_tiled(&summariser, k) ? TX_GRANULE : 1));
  }
  tx_expr verdict = is_worth_a_table(&summariser) ? find_verdict(&summariser) : NULL;
  if (!verdict)
    return NULL;
  tx_exprs granules = list_granules(&summariser, mask->body->indices);
  tx_stage *table = tx_placed_like(tx_stage_map(graph, TX_U8, granules.items, granules.count, verdict), mask);
  table->name = "verdicts";
  tx_stage *inner =
      tx_stage_map(graph, TX_U8, mask->domain, mask->rank, tx_read(graph, table, subscripts.items));
  tx_move_into_composite(graph, composite);
  return tx_placed_like(inner, mask);
}

static void judge_forward(tx_graph *graph, tx_stage *composite) {
  tx_attention *attention = tx_duplicate(graph->context, composite->attention, 1, sizeof *attention);
  const tx_product_form *form = tx_forms_of_attention(graph, attention);
  unsigned rows = 0;
  for (int k = 0; k < form->row_count; k++)
    rows |= form->axes[form->rows[k]]->indices & tx_output_indices(attention->mask);
  attention->verdicts = add_verdicts(graph, composite, attention->mask, rows);
  composite->attention = attention;
}

static void judge_backward(tx_graph *graph, tx_stage *composite) {
  tx_attention_backward *backward = tx_duplicate(graph->context, composite->backward, 1, sizeof *backward);
  backward->verdicts = add_verdicts(graph, composite, backward->mask, 1U << backward->row);
  composite->backward = backward;
}

void tx_tabulate_verdicts(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if ((*stage)->attention && (*stage)->attention->mask)
      judge_forward(graph, *stage);
    if ((*stage)->backward && (*stage)->backward->mask)
      judge_backward(graph, *stage);
    tx_put_stage(graph, *stage);
  }
}
