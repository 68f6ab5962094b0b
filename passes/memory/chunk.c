// Applies a cut. A chunk is ordinary stages, whose position is a slice, so that all chunks share their
// kernels. What is needed whole is put together by updates. A reduction across the chunks has a running
// total, to which they are added in order:
//
//   y[i, j] = f(x[i, j])       =>  y_c[i, j] = f(x[c * length + i, j])
//   s[j] = sum[i](y[i, j])     =>  s_c[j] = s_(c-1)[j] + sum[i](y_c[i, j])
#include "ir/analysis/rounding.h"
#include "passes/memory/cut.h"
#include "passes/memory/fit.h"

typedef struct {
  tx_graph *graph;
  const tx_cut *cut;
  tx_map chunks; // by member, an array of its stages
  tx_map wholes; // by member, as far as the chunks so far have made it
  // Of the stage that is being made:
  const tx_cut_member *member;
  int chunk, number;
  tx_expr indices[TX_MAX_DOMAIN];
} chunker;

static tx_expr extent_in_chunk(const chunker *chunker, const tx_cut_member *member, int chunk) {
  tx_graph *graph = chunker->graph;
  tx_expr whole = member->extent;
  int chunks = chunker->cut->chunks;
  if (chunk < chunks - 1)
    return member->length;
  return tx_is_constant(whole) ? tx_subtract(graph, whole, tx_times(graph, member->length, chunk))
                               : tx_add(graph, member->length, tx_remainder(graph, whole, chunks));
}

// A last chunk that differs has kernels of its own anyway, and would reach beyond the tensor as a slice.
static tx_expr start_of_chunk(const chunker *chunker, const tx_cut_member *member) {
  tx_graph *graph = chunker->graph;
  int last = chunker->cut->chunks - 1,
      equal = last + (extent_in_chunk(chunker, member, last) == member->length);
  if (chunker->chunk == equal || equal == 1)
    return tx_times(graph, member->length, chunker->chunk);
  return tx_multiply(graph, tx_slice(graph, chunker->chunk, tx_integer(graph, equal)), member->length);
}

static tx_expr position_in_whole(const chunker *chunker) {
  return tx_add(chunker->graph, start_of_chunk(chunker, chunker->member),
                chunker->indices[chunker->member->index]);
}

static tx_stage **chunks_of(const chunker *chunker, const tx_cut_member *member) {
  return tx_map_get(&chunker->chunks, member);
}

static tx_expr narrow_node(void *state, tx_expr original, tx_expr node) {
  const chunker *chunker = state;
  tx_graph *graph = chunker->graph;
  if (original == chunker->member->stage->domain[chunker->member->index])
    return position_in_whole(chunker);
  if (original->op != TX_OP_READ || !tx_reads_own_chunk(graph, chunker->cut, chunker->member, original))
    return node;
  const tx_cut_member *source = tx_member_of(chunker->cut, original->stage);
  tx_expr *subscripts = tx_duplicate(graph->context, node->operands, (size_t)node->count, sizeof *subscripts);
  subscripts[source->index] = tx_subtract(graph, subscripts[source->index], start_of_chunk(chunker, source));
  return tx_read(graph, chunks_of(chunker, source)[chunker->chunk], subscripts);
}

static tx_stage *as_part_of_member(const chunker *chunker, tx_stage *stage, bool unrounded) {
  tx_placed_like(stage, chunker->member->stage);
  stage->name = chunker->member->stage->name;
  stage->chunk = chunker->number;
  stage->unrounded = unrounded && tx_is_narrow_float(stage->type);
  return stage;
}

static tx_stage *compute_chunk(const chunker *chunker, tx_stage *whole) {
  tx_graph *graph = chunker->graph;
  const tx_expr *indices = chunker->indices;
  tx_stage own = *chunker->member->stage;
  tx_stage_rewrite(graph, &own, narrow_node, (void *)chunker);
  switch (own.kind) {
  case TX_STAGE_REDUCE:
    return tx_stage_reduce(graph, own.type, own.combine, indices, own.rank, own.depth, own.body);
  case TX_STAGE_SCAN:
    return tx_stage_scan(graph, own.type, own.combine, indices, own.rank, own.axis, own.body);
  case TX_STAGE_SORT:
    return tx_stage_sort(graph, own.type, own.combine, indices, own.rank, own.axis, own.body);
  case TX_STAGE_UPDATE:
    return tx_stage_update(graph, whole ? whole : own.base, own.combine, indices, own.depth, own.target,
                           own.body);
  default: return tx_stage_map(graph, own.type, indices, own.rank, own.body);
  }
}

static tx_stage *add_to_total(const chunker *chunker, tx_stage *total, tx_stage *part) {
  tx_graph *graph = chunker->graph;
  const tx_expr *indices = tx_indices_of_shape(graph, part);
  tx_expr value = tx_binary(graph, tx_combine_op(part->combine), tx_read(graph, total, indices),
                            tx_read(graph, part, indices));
  total = as_part_of_member(chunker, tx_stage_map(graph, value->type, indices, part->rank, value), false);
  total->is_running_total = total->must_store = true;
  return total;
}

// The readers of a chunk may see it unrounded, and then those of the whole must too.
static tx_stage *write_into_whole(const chunker *chunker, tx_stage *whole, tx_stage *part) {
  tx_graph *graph = chunker->graph;
  const tx_cut_member *member = chunker->member;
  const tx_stage *stage = member->stage;
  bool unrounded =
      member->is_read_whole && (stage->unrounded || (member->is_read_in_chunks && tx_rounding_shows(stage)));
  if (!whole) {
    tx_expr zero = tx_zero(graph, tx_compute_type(stage->type));
    whole = as_part_of_member(chunker, tx_stage_map(graph, stage->type, stage->domain, stage->rank, zero),
                              unrounded);
  }
  tx_expr target[TX_MAX_RANK];
  for (int k = 0; k < stage->rank; k++)
    target[k] = k == member->index ? position_in_whole(chunker) : chunker->indices[k];
  return as_part_of_member(chunker,
                           tx_stage_update(graph, whole, TX_COMBINE_REPLACE, chunker->indices, stage->rank,
                                           target, tx_read(graph, part, chunker->indices)),
                           unrounded);
}

static void add_chunk(chunker *chunker, const tx_cut_member *member) {
  tx_graph *graph = chunker->graph;
  const tx_stage *stage = member->stage;
  chunker->member = member;
  for (int k = 0; k < stage->depth; k++)
    chunker->indices[k] = k == member->index
                              ? tx_fresh_index(graph, extent_in_chunk(chunker, member, chunker->chunk))
                              : stage->domain[k];
  tx_stage *whole = tx_map_get(&chunker->wholes, member);
  bool is_partial = member->spans_chunks && !stage->base;
  tx_stage *part = as_part_of_member(chunker, compute_chunk(chunker, whole), stage->unrounded || is_partial);
  chunks_of(chunker, member)[chunker->chunk] = part;
  if (member->spans_chunks)
    whole = whole && is_partial ? add_to_total(chunker, whole, part) : part;
  else if (member->is_read_whole || member->is_result)
    whole = write_into_whole(chunker, whole, part);
  tx_map_put(graph->context, &chunker->wholes, member, whole);
}

// The member's own stage stands for the whole from here on, so its readers need not change.
static void finish_member(const chunker *chunker, const tx_cut_member *member) {
  tx_graph *graph = chunker->graph;
  tx_stage *whole = tx_map_get(&chunker->wholes, member), *stage = member->stage;
  if (whole && whole->base) {
    *stage = *whole;
    graph->stages.items[stage->id] = stage;
  } else if (whole) {
    tx_become_map(graph, stage, tx_read(graph, whole, tx_indices_of_shape(graph, stage)));
    tx_put_stage(graph, stage);
  }
}

// ---- The order

typedef TX_VECTOR(const tx_cut_member *) phase_members;

static void add_phase(chunker *chunker, phase_members members) {
  tx_context *context = chunker->graph->context;
  TX_EACH (member, members)
    tx_map_put(context, &chunker->chunks, *member, TX_NEW_ARRAY(context, tx_stage *, chunker->cut->chunks));
  for (chunker->chunk = 0; chunker->chunk < chunker->cut->chunks; chunker->chunk++) {
    chunker->number++;
    TX_EACH (member, members)
      add_chunk(chunker, *member);
  }
  TX_EACH (member, members)
    finish_member(chunker, *member);
}

// A phase goes where its last member was, and what needs it waits. Returns the stages that are left.
static tx_stages put_through_phase(chunker *chunker, tx_stages stages, int phase) {
  tx_graph *graph = chunker->graph;
  const tx_cut *cut = chunker->cut;
  int last = -1;
  TX_EACH (stage, stages)
    last = tx_member_of(cut, *stage) && cut->phases[(*stage)->id] == phase ? (*stage)->id : last;
  phase_members members = {0};
  tx_stages left = {0};
  TX_EACH (stage, stages)
    if ((*stage)->id > last || cut->phases[(*stage)->id] > phase)
      TX_PUSH(graph->context, left, *stage);
    else if (tx_member_of(cut, *stage))
      TX_PUSH(graph->context, members, tx_member_of(cut, *stage));
    else
      tx_put_stage(graph, *stage);
  add_phase(chunker, members);
  return left;
}

// The chunks get the numbers after `*numbered`.
static void apply_cut(tx_graph *graph, const tx_cut *cut, int *numbered) {
  chunker chunker = {graph, cut, .number = *numbered};
  tx_stages stages = tx_take_stages(graph);
  for (int phase = 0; phase <= cut->last_phase; phase++)
    stages = put_through_phase(&chunker, stages, phase);
  TX_EACH (stage, stages)
    tx_put_stage(graph, *stage);
  *numbered = chunker.number;
}

static void note_cut(tx_plan *plan, const tx_cut *cut, const tx_stage *tensor) {
  tx_context *context = plan->graph->context;
  const char *name = NULL;
  TX_EACH (member, cut->list) // from the last to the first
    name = (*member)->is_huge && (*member)->stage->name ? (*member)->stage->name : name;
  const char *message = tx_format(context, "%s is computed in %d chunks along its dimension %d",
                                  name ? tx_format(context, "`%s`", name) : "a tensor", cut->chunks,
                                  tx_member_of(cut, tensor)->index);
  TX_PUSH(context, plan->economies, (tx_site){tensor->span, .message = message});
}

void tx_make_cuts(tx_plan *plan, const tx_economies *economies) {
  tx_graph *graph = plan->graph;
  tx_stage **uncut = // by the id of the origin
      tx_duplicate(graph->context, graph->stages.items, (size_t)graph->stages.count, sizeof *uncut);
  int numbered = 0;
  TX_EACH (wanted, economies->cuts) {
    tx_stage *tensor = uncut[wanted->tensor->id];
    if (!tensor || numbered + wanted->chunks > TX_MOST_CHUNKS)
      continue;
    tx_cut cut = tx_choose_cut(graph, tensor, wanted->chunks);
    if (cut.chunks == 0)
      continue;
    note_cut(plan, &cut, tensor);
    TX_EACH (member, cut.list)
      uncut[(*member)->stage->origin->id] = NULL;
    apply_cut(graph, &cut, &numbered);
  }
}
