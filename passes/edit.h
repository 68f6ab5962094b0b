// What passes share to look at a graph and to change it.
#pragma once

#include "ir/domain.h"

// One distinct read of a stage. Being an update's base or a collective's operand is a use with no `read`.
typedef struct {
  tx_stage *reader;
  tx_expr read;
} tx_use;

// Whether it takes the stage from memory, in just its type.
static inline bool tx_needs_memory(const tx_use *use) { return !use->read || use->reader->precision_parts; }

typedef struct {
  TX_VECTOR(tx_use) uses; // in the order of their readers
  bool is_result;
  const tx_stage *replaces; // the state whose new value it is, or NULL
} tx_usage;

// By stage id.
tx_usage *tx_find_uses(tx_graph *graph);

// For a read in the body or the length of its reader.
static inline void tx_replace_use(tx_graph *graph, const tx_use *use, tx_expr value) {
  use->reader->body = tx_substitute(graph, use->reader->body, &use->read, &value, 1);
  use->reader->length = tx_substitute(graph, use->reader->length, &use->read, &value, 1);
}

// Gives a new stage the place in the source, and the chunk, of the one that it serves.
tx_stage *tx_placed_like(tx_stage *stage, const tx_stage *model);

// Appends the sum of another term, over the domain of a reduction and in its place.
tx_stage *tx_sum_beside(tx_graph *graph, const tx_stage *model, tx_expr term);
// An element of an update's base plus the total of its writes.
tx_expr tx_add_to_base(tx_graph *graph, tx_stage *base, const tx_expr *element, tx_expr total);
// Appends a map that holds `source` in another type, or in the same.
tx_stage *tx_copy_stage(tx_graph *graph, tx_stage *source, tx_dtype type);

// Makes a stage the map of `body`, which is over the indices of its shape, and keeps its readers.
void tx_become_map(tx_graph *graph, tx_stage *stage, tx_expr body);

// Appends a tensor like a map, whose elements are all left for parts to fill.
tx_stage *tx_blank_like(tx_graph *graph, const tx_stage *map);
// Makes a map the update that fills a part of `base`, over so many indices, and keeps its readers.
void tx_become_part(tx_graph *graph, tx_stage *map, tx_stage *base, const tx_expr *domain, int depth,
                    const tx_expr *target, tx_expr body);

// What a read of a map gives, as an expression in the reader's indices. That is not rounded, so a map that
// might be joins the graph's `recomputed`, and then is rounded for none of its readers. A pass that only
// looks takes it off that list again.
tx_expr tx_expand_read(tx_graph *graph, tx_expr read);

// For a map whose values are bits.
static inline unsigned tx_bits_at(const tx_map *map, const void *key) {
  return (unsigned)(uintptr_t)tx_map_get(map, key);
}
static inline void tx_set_bits(tx_context *context, tx_map *map, const void *key, unsigned bits) {
  tx_map_put(context, map, key, (void *)(uintptr_t)bits);
}

// A sum on its own, over whole ranges, that is no work for the tensor cores.
static inline bool tx_is_plain_sum(const tx_stage *stage) {
  return stage->kind == TX_STAGE_REDUCE && stage->combine == TX_COMBINE_SUM && !stage->precision_parts &&
         !stage->owner && !stage->length;
}

// Whether two reductions run down the same columns, and share no factor among their elements as products do.
bool tx_reduce_alike(tx_graph *graph, const tx_stage *a, const tx_stage *b);

// Whether an update writes no element twice.
bool tx_writes_once(tx_graph *graph, const tx_stage *update);
