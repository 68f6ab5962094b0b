// Sorts a kernel's output indices by the loads that they move. Two groups that move no load in common make a
// grid, as the i and j of a product do; a group that moves none, as the bodies that feel a force, is one by
// itself. All other indices are the batch.
#include "passes/schedule/pairing.h"
#include "passes/edit.h"
#include "passes/schedule/schedule.h"
#include <stdlib.h>

// A side longer than AMPLE_SIDE brings no more sharing.
enum { MOST_COMPONENTS = 4, AMPLE_SIDE = 64 };
enum { DOWN = 1, ACROSS = 2, COLUMN = 4, ALL_THREE = 7, BATCH = 8 };

typedef struct {
  tx_graph *graph;
  const tx_stage *anchor;
  tx_pairing *pairing;
  tx_expr indices[TX_MAX_RANK];   // what is to stand for the anchor's output indices
  unsigned together[TX_MAX_RANK]; // for each, as bits, those with which it moves some load along the column
  unsigned groups[TX_MAX_RANK];   // and those that move just the same loads
  tx_map uses, variables;         // by node
} pair_finder;

static tx_expr replace_known(void *replacements, tx_expr original, tx_expr node) {
  tx_expr replacement = tx_map_get(replacements, original);
  return replacement ? replacement : node;
}

// A bounded size leaves divisions that no algebra undoes, so every run of the row's digits is looked for.
static void replace_row(const pair_finder *finder, tx_kernel *kernel) {
  tx_graph *graph = finder->graph;
  const tx_stage *anchor = finder->anchor;
  tx_expr digits[TX_MAX_RANK];
  tx_unflatten(graph, kernel->row, anchor->shape, anchor->rank, digits);
  tx_map runs = {0};
  tx_map_put(graph->context, &runs, kernel->row,
             tx_flatten(graph, finder->indices, anchor->shape, anchor->rank));
  for (int first = 0; first < anchor->rank; first++)
    for (int count = 1; first + count <= anchor->rank; count++) {
      tx_expr run = tx_flatten(graph, digits + first, anchor->shape + first, count);
      if (!tx_is_constant(run))
        tx_map_put(graph->context, &runs, run,
                   tx_flatten(graph, finder->indices + first, anchor->shape + first, count));
    }
  tx_kernel_rewrite(graph, kernel, replace_known, &runs);
}

// The nodes of a kernel's terms, each of which gets the uses of all that is under it.
static tx_exprs spread_uses(pair_finder *finder, const tx_kernel *kernel) {
  tx_exprs nodes = tx_kernel_nodes(finder->graph, &(tx_kernel){.reductions = kernel->reductions});
  tx_spread_bits(finder->graph->context, &finder->uses, nodes);
  return nodes;
}

static void group_indices(pair_finder *finder) {
  tx_graph *graph = finder->graph;
  tx_kernel apart = finder->pairing->kernel;
  int rank = finder->anchor->rank;
  for (int k = 0; k < rank; k++) {
    finder->indices[k] = tx_fresh_index(graph, finder->anchor->shape[k]);
    finder->groups[k] = tx_output_indices(finder->anchor);
    tx_set_bits(graph->context, &finder->uses, finder->indices[k], 1U << k);
  }
  tx_set_bits(graph->context, &finder->uses, apart.column, 1U << rank);
  replace_row(finder, &apart);
  tx_exprs nodes = spread_uses(finder, &apart);
  TX_EACH (node, nodes) {
    unsigned bits = tx_bits_at(&finder->uses, *node);
    for (int k = 0; (*node)->op == TX_OP_LOAD && bits >> rank && k < rank; k++) {
      finder->together[k] |= bits >> k & 1 ? bits : 0;
      finder->groups[k] &= bits >> k & 1 ? bits : ~bits;
    }
  }
}

static bool is_few(tx_expr size) { return tx_is_constant(size) && size->value.integer <= MOST_COMPONENTS; }

// The later indices go across, where stores are contiguous, unless the others are just a few components.
static bool choose_grid(const pair_finder *finder, bool in_lines, unsigned *down, unsigned *across) {
  int64_t best = 1;
  for (int a = 0; a < finder->anchor->rank; a++)
    for (int b = 0; b < finder->anchor->rank; b++) {
      unsigned first = finder->groups[a], second = finder->groups[b] & ~first;
      tx_expr height = tx_count_among(finder->graph, finder->anchor, first),
              width = tx_count_among(finder->graph, finder->anchor, second);
      bool is_grid = is_few(width) ? !finder->together[a] : !in_lines && !is_few(height) && first < second;
      int64_t sharing = TX_MIN(height->range.high, AMPLE_SIDE) * TX_MIN(width->range.high, AMPLE_SIDE);
      if (is_grid && !(finder->together[a] & second) && sharing > best) {
        best = sharing;
        *down = first;
        *across = second;
      }
    }
  return best > 1;
}

static tx_expr index_for(pair_finder *finder, unsigned group) {
  tx_expr picked[TX_MAX_RANK],
      index = tx_fresh_index(finder->graph, tx_count_among(finder->graph, finder->anchor, group));
  tx_spread(finder->graph, picked, tx_pick_indices(finder->anchor, group, picked), index, finder->indices);
  return index;
}

// Each of a few components gets reductions of its own.
static void unroll_components(tx_graph *graph, tx_pairing *pairing) {
  tx_exprs components = {0};
  for (int k = 0; k <= pairing->across->range.high; k++)
    TX_PUSH(graph->context, components, tx_integer(graph, k));
  tx_kernel_unroll(graph, &pairing->kernel, pairing->across, components);
  pairing->across = tx_fresh_index(graph, tx_integer(graph, 1));
}

static bool is_shared(const pair_finder *finder, tx_expr node) {
  return (tx_bits_at(&finder->uses, node) & ALL_THREE) != ALL_THREE;
}

// Arithmetic on indices alone is cheaper to repeat than to fetch.
static void add_operand(pair_finder *finder, tx_expr value) {
  tx_graph *graph = finder->graph;
  unsigned uses = tx_bits_at(&finder->uses, value);
  bool is_costly = value->contents & (TX_HAS_DATA | TX_HAS_CHECK) || (uses && tx_is_float(value->type));
  if (!is_costly || !is_shared(finder, value) || tx_map_get(&finder->variables, value))
    return;
  tx_pair_operand operand = {.kind = !(uses & COLUMN) ? TX_OPERAND_HELD
                                     : uses & DOWN    ? TX_OPERAND_DOWN
                                     : uses & ACROSS  ? TX_OPERAND_ACROSS
                                                      : TX_OPERAND_COMMON,
                             .value = value,
                             .variable = tx_variable(graph, value->type)};
  tx_expr column = finder->pairing->kernel.column;
  tx_exprs loads = tx_find_nodes(graph, value, TX_OP_LOAD);
  TX_EACH (node, loads)
    if (tx_bits_at(&finder->uses, *node) == uses) {
      operand.name = (*node)->stage->name;
      operand.along_column = tx_equals(tx_first_step(graph, (*node)->operands[0], column, 1), 1);
    }
  tx_map_put(graph->context, &finder->variables, value, operand.variable);
  TX_PUSH(graph->context, finder->pairing->operands, operand);
}

// No padding then falls between them in a slice.
static int by_width(const void *first, const void *second) {
  const tx_pair_operand *a = first, *b = second;
  int narrower = tx_type_bytes(b->value->type) - tx_type_bytes(a->value->type);
  return narrower ? narrower : a->kind != b->kind ? (int)a->kind - (int)b->kind : a->value->id - b->value->id;
}

// The operands are the largest parts of the terms that pairs share.
static bool take_operands(pair_finder *finder) {
  tx_graph *graph = finder->graph;
  tx_pairing *pairing = finder->pairing;
  finder->uses = (tx_map){0};
  tx_set_bits(graph->context, &finder->uses, pairing->batch, BATCH);
  tx_set_bits(graph->context, &finder->uses, pairing->down,
              pairing->across->range.high > 0 ? DOWN : DOWN | ACROSS);
  tx_set_bits(graph->context, &finder->uses, pairing->across, ACROSS);
  tx_set_bits(graph->context, &finder->uses, pairing->kernel.column, COLUMN);
  TX_EACH (reduction, pairing->kernel.reductions)
    tx_set_bits(graph->context, &finder->uses, reduction->result, ALL_THREE);
  tx_exprs nodes = spread_uses(finder, &pairing->kernel);
  TX_EACH (node, nodes) {
    if (is_shared(finder, *node))
      continue;
    if ((*node)->op == TX_OP_LOAD)
      return false;
    for (int k = 0; k < (*node)->count; k++)
      add_operand(finder, (*node)->operands[k]);
  }
  TX_EACH (reduction, pairing->kernel.reductions)
    add_operand(finder, reduction->term);
  if (pairing->operands.count == 0)
    return false;
  qsort(pairing->operands.items, (size_t)pairing->operands.count, sizeof(tx_pair_operand), by_width);
  tx_kernel terms = {.reductions = pairing->kernel.reductions, .names = pairing->kernel.names};
  tx_kernel_rewrite(graph, &terms, replace_known, &finder->variables);
  pairing->kernel.reductions = terms.reductions;
  pairing->kernel.names = terms.names;
  return true;
}

tx_pairing *tx_find_pairing(tx_graph *graph, const tx_kernel *kernel, bool in_lines) {
  if (kernel->stores_in_passes || kernel->passes.online != 1)
    return NULL;
  tx_pairing *pairing = TX_NEW(graph->context, tx_pairing);
  pairing->kernel = *kernel;
  pair_finder finder = {.graph = graph, .anchor = kernel->reductions.items[0].stage, .pairing = pairing};
  group_indices(&finder);
  unsigned down = 0, across = 0;
  if (!choose_grid(&finder, in_lines, &down, &across))
    return NULL;
  pairing->batch = index_for(&finder, tx_output_indices(finder.anchor) & ~(down | across));
  pairing->down = index_for(&finder, down);
  pairing->across = index_for(&finder, across);
  replace_row(&finder, &pairing->kernel);
  if (is_few(tx_extent(pairing->across)))
    unroll_components(graph, pairing);
  return take_operands(&finder) ? pairing : NULL;
}
