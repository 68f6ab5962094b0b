// Applies a cut. A chunk is ordinary stages, whose position is a slice, so that all chunks share their
// kernels. What is needed whole is put together by updates. A reduction across the chunks has a running
// total, to which they are added in order:
//
//   y[i, j] = f(x[i, j])       =>  y_c[i, j] = f(x[c * length + i, j])
//   s[j] = sum[i](y[i, j])     =>  s_c[j] = s_(c-1)[j] + sum[i](y_c[i, j])
//
// A chunk of a loop starts from what the one before left. Those values are checkpoints: a later phase that
// needs the chunk's stacks, as a derivative does, runs it again from there.
#include "ir/analysis/rounding.h"
#include "ir/loop/copy.h"
#include "passes/memory/cut.h"
#include "passes/memory/fit.h"

typedef struct {
  tx_graph *graph;
  const tx_cut *cut;
  tx_map chunks;      // by member, an array of its stages
  tx_map wholes;      // by member, as far as the chunks so far have made it
  tx_map checkpoints; // by the member of a final value, an array of what each chunk starts from
  TX_VECTOR(const tx_cut_member *) repeated; // those of earlier phases that each later one makes again
  // Of the stage that is being made:
  const tx_cut_member *member;
  int chunk, number;
  tx_expr indices[TX_MAX_DOMAIN];
  tx_expr round; // of the whole loop, if it is in one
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

// Counted from the other end, if `is_reversed`.
static tx_expr first_of_chunk(const chunker *chunker, const tx_cut_member *member, bool is_reversed) {
  tx_graph *graph = chunker->graph;
  tx_expr start = start_of_chunk(chunker, member);
  return is_reversed ? tx_subtract(graph, member->extent,
                                   tx_add(graph, start, extent_in_chunk(chunker, member, chunker->chunk)))
                     : start;
}

static tx_expr position_in_whole(const chunker *chunker) {
  const tx_cut_member *member = chunker->member;
  return tx_add(chunker->graph, first_of_chunk(chunker, member, member->is_flipped),
                chunker->indices[member->index]);
}

static tx_stage **chunks_of(const chunker *chunker, const tx_cut_member *member) {
  return tx_map_get(&chunker->chunks, member);
}

static tx_expr read_chunk(const chunker *chunker, const tx_cut_member *source, tx_expr read) {
  tx_graph *graph = chunker->graph;
  tx_expr *subscripts = tx_duplicate(graph->context, read->operands, (size_t)read->count, sizeof *subscripts);
  subscripts[source->index] = tx_subtract(graph, subscripts[source->index], start_of_chunk(chunker, source));
  return tx_read(graph, chunks_of(chunker, source)[chunker->chunk], subscripts);
}

static tx_expr narrow_node(void *state, tx_expr original, tx_expr node) {
  const chunker *chunker = state;
  if (original == chunker->member->model->domain[chunker->member->index])
    return position_in_whole(chunker);
  if (original->op != TX_OP_READ ||
      !tx_reads_own_chunk(chunker->graph, chunker->cut, chunker->member, original))
    return node;
  return read_chunk(chunker, tx_member_of(chunker->cut, original->stage), node);
}

static tx_stage *as_part_of_member(const chunker *chunker, tx_stage *stage, bool unrounded) {
  tx_placed_like(stage, chunker->member->model);
  stage->name = chunker->member->model->name;
  stage->chunk = chunker->number;
  stage->unrounded = unrounded && tx_is_narrow_float(stage->type);
  return stage;
}

static tx_stage *update_chunk(const chunker *chunker, const tx_stage *update) {
  tx_graph *graph = chunker->graph;
  const tx_cut_member *member = chunker->member;
  tx_expr indices[TX_MAX_RANK], element[TX_MAX_RANK], target[TX_MAX_RANK];
  for (int k = 0; k < update->rank; k++) {
    bool is_cut = k == member->index;
    indices[k] = is_cut ? chunker->indices[k] : tx_fresh_index(graph, update->shape[k]);
    element[k] = is_cut ? position_in_whole(chunker) : indices[k];
    target[k] = is_cut ? indices[k] : update->target[k];
  }
  tx_expr before = tx_read(graph, update->base, element);
  if (tx_has_base_in_chunks(chunker->cut, member))
    before = read_chunk(chunker, tx_member_of(chunker->cut, update->base), before);
  tx_stage *base = as_part_of_member(
      chunker, tx_stage_map(graph, update->type, indices, update->rank, before), update->unrounded);
  return tx_stage_update(graph, base, update->combine, chunker->indices, update->depth, target, update->body);
}

static tx_stage *compute_chunk(const chunker *chunker, tx_stage *whole) {
  tx_graph *graph = chunker->graph;
  const tx_expr *indices = chunker->indices;
  tx_stage own = *chunker->member->model;
  tx_stage_rewrite(graph, &own, narrow_node, (void *)chunker);
  switch (own.kind) {
  case TX_STAGE_REDUCE:
    return tx_stage_reduce(graph, own.type, own.combine, indices, own.rank, own.depth, own.body);
  case TX_STAGE_SCAN:
    return tx_stage_scan(graph, own.type, own.combine, indices, own.rank, own.axis, own.body);
  case TX_STAGE_SORT:
    return tx_stage_sort(graph, own.type, own.combine, indices, own.rank, own.axis, own.body);
  case TX_STAGE_UPDATE:
    if (!chunker->member->spans_chunks)
      return update_chunk(chunker, &own);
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
static tx_stage *write_into_whole(chunker *chunker, tx_stage *whole, tx_stage *part) {
  tx_graph *graph = chunker->graph;
  const tx_cut_member *member = chunker->member;
  const tx_stage *stage = member->model;
  bool unrounded =
      member->is_read_whole && (stage->unrounded || (member->is_read_in_chunks && tx_rounding_shows(stage)));
  if (!whole) {
    tx_expr zero = tx_zero(graph, tx_compute_type(stage->type));
    whole = as_part_of_member(
        chunker, tx_stage_map(graph, stage->type, tx_indices_of_shape(graph, stage), stage->rank, zero),
        unrounded);
  }
  tx_expr target[TX_MAX_RANK];
  for (int k = 0; k < stage->rank; k++) {
    if (stage->base && k != member->index) // its domain is not its shape
      chunker->indices[k] = tx_fresh_index(graph, stage->shape[k]);
    target[k] = k == member->index ? position_in_whole(chunker) : chunker->indices[k];
  }
  return as_part_of_member(chunker,
                           tx_stage_update(graph, whole, TX_COMBINE_REPLACE, chunker->indices, stage->rank,
                                           target, tx_read(graph, part, chunker->indices)),
                           unrounded);
}

// ---- Loops

static tx_expr narrow_round(void *state, tx_expr original, tx_expr node) {
  const chunker *chunker = state;
  if (original->op != TX_OP_READ ||
      !tx_reads_own_round(chunker->graph, chunker->cut, chunker->member, chunker->round, original))
    return node;
  return read_chunk(chunker, tx_member_of(chunker->cut, original->stage), node);
}

static tx_loop *begin_loop_chunk(chunker *chunker, const tx_loop *whole) {
  tx_graph *graph = chunker->graph;
  const tx_cut_member *member = chunker->member;
  tx_expr first = first_of_chunk(chunker, member, member->descends);
  tx_expr length = extent_in_chunk(chunker, member, chunker->chunk);
  tx_stage *count = whole->counter->base;
  if (count) {
    tx_expr left = tx_binary(graph, TX_OP_MAX, tx_subtract(graph, tx_read(graph, count, NULL), first),
                             tx_integer(graph, 0));
    count = tx_stage_map(graph, TX_I64, NULL, 0, tx_binary(graph, TX_OP_MIN, left, length));
  }
  tx_loop *loop = tx_begin_loop(graph, length, count);
  as_part_of_member(chunker, loop->counter, false);
  loop->runs_backwards = whole->runs_backwards;
  loop->is_scan = whole->is_scan;
  chunker->round = tx_add(graph, first, tx_round_of(graph, loop));
  return loop;
}

static void carry_into_chunk(chunker *chunker, tx_body_copy *copy, tx_loop *loop,
                             const tx_cut_member *final) {
  const tx_stage *carried = final->model->twin;
  tx_stage **checkpoints = tx_map_get(&chunker->checkpoints, final),
           *so_far = tx_map_get(&chunker->wholes, final);
  if (!checkpoints[chunker->chunk])
    checkpoints[chunker->chunk] = so_far ? so_far : carried->base;
  tx_stage *own = tx_placed_like(tx_carry(chunker->graph, loop, checkpoints[chunker->chunk]), carried);
  own->name = carried->name;
  own->unrounded = carried->unrounded;
  tx_map_put(chunker->graph->context, &copy->copies, carried, own);
}

// What one chunk leaves for the next is no more rounded than what a round leaves.
static void exit_chunk(const chunker *chunker, tx_body_copy *copy, tx_loop *loop,
                       const tx_cut_member *member) {
  const tx_stage *exit = member->model;
  tx_stage *value = tx_copy_from_body(copy, exit->base),
           *own = exit->twin ? tx_carry_on(chunker->graph, tx_map_get(&copy->copies, exit->twin), value)
                             : tx_stack(chunker->graph, loop, value, exit->axis, exit->is_reversed);
  tx_placed_like(own, exit)->name = exit->name;
  own->unrounded = exit->unrounded || (exit->twin && exit->twin->unrounded);
  chunks_of(chunker, member)[chunker->chunk] = own;
}

// A condition must be false past its loop's last round, while the next chunk needs that of the whole loop as
// it is. So a chunk carries both.
static void add_condition(tx_body_copy *copy, tx_loop *loop) {
  tx_graph *graph = copy->graph;
  const tx_stage *whole = tx_map_get(&copy->copies, copy->loop->condition);
  loop->condition = tx_placed_like(tx_carry(graph, loop, whole->base), whole);
  tx_expr goes_on = tx_and(graph, tx_below(graph, tx_plus(graph, tx_round_of(graph, loop), 1), loop->bound),
                           tx_read(graph, whole->twin->base, NULL));
  tx_carry_on(graph, loop->condition, tx_placed_like(tx_stage_map(graph, TX_BOOL, NULL, 0, goes_on), whole));
}

static void add_loop_chunk(chunker *chunker) {
  tx_graph *graph = chunker->graph;
  const tx_loop *whole = chunker->member->model->loop;
  tx_loop *loop = begin_loop_chunk(chunker, whole);
  tx_body_copy copy = {graph, whole, .round = chunker->round};
  TX_EACH (exit, whole->exits)
    if (tx_member_of(chunker->cut, *exit)->model->twin)
      carry_into_chunk(chunker, &copy, loop, tx_member_of(chunker->cut, *exit));
  TX_EACH (exit, whole->exits)
    exit_chunk(chunker, &copy, loop, tx_member_of(chunker->cut, *exit));
  if (whole->condition)
    add_condition(&copy, loop);
  for (int id = loop->counter->id; id < graph->stages.count; id++)
    tx_stage_rewrite(graph, graph->stages.items[id], narrow_round, chunker);
}

// ---- Any member

// `whole` is what an update that spans the chunks has made so far. An exit has been made with its counter.
static tx_stage *make_chunk(chunker *chunker, const tx_cut_member *member, tx_stage *whole) {
  const tx_stage *stage = member->model;
  chunker->member = member;
  for (int k = 0; k < stage->depth; k++)
    chunker->indices[k] = stage->domain[k];
  chunker->indices[member->index] =
      tx_fresh_index(chunker->graph, extent_in_chunk(chunker, member, chunker->chunk));
  if (tx_is_loop_member(member))
    add_loop_chunk(chunker);
  else if (!stage->loop)
    chunks_of(chunker, member)[chunker->chunk] = as_part_of_member(
        chunker, compute_chunk(chunker, whole), stage->unrounded || (member->spans_chunks && !stage->base));
  return chunks_of(chunker, member)[chunker->chunk];
}

static void add_chunk(chunker *chunker, const tx_cut_member *member) {
  tx_stage *whole = tx_map_get(&chunker->wholes, member), *part = make_chunk(chunker, member, whole);
  if (member->spans_chunks)
    whole = whole && !member->model->base ? add_to_total(chunker, whole, part) : part;
  else if (member->is_read_whole || member->is_result)
    whole = write_into_whole(chunker, whole, part);
  tx_map_put(chunker->graph->context, &chunker->wholes, member, whole);
}

// The member's own stage stands for the whole from here on, so its readers need not change.
static void finish_member(const chunker *chunker, const tx_cut_member *member) {
  tx_graph *graph = chunker->graph;
  tx_stage *whole = tx_map_get(&chunker->wholes, member), *stage = member->stage;
  if (whole && whole->target) {
    *stage = *whole;
    graph->stages.items[stage->id] = stage;
  } else if (whole) {
    tx_become_map(graph, stage, tx_read(graph, whole, tx_indices_of_shape(graph, stage)));
    tx_put_stage(graph, stage);
  }
}

// ---- The order

typedef TX_VECTOR(const tx_cut_member *) phase_members;

// Without loops it is for recomputation to decide what is kept, since that knows the kernels.
static void add_phase(chunker *chunker, phase_members members, bool descends) {
  tx_context *context = chunker->graph->context;
  int chunks = chunker->cut->chunks;
  TX_EACH (member, members) {
    tx_map_put(context, &chunker->chunks, *member, TX_NEW_ARRAY(context, tx_stage *, chunks));
    tx_map_put(context, &chunker->checkpoints, *member, TX_NEW_ARRAY(context, tx_stage *, chunks));
  }
  for (int turn = 0; turn < chunks; turn++) {
    chunker->chunk = descends ? chunks - 1 - turn : turn;
    chunker->number++;
    TX_EACH (member, chunker->repeated)
      make_chunk(chunker, *member, NULL);
    TX_EACH (member, members)
      add_chunk(chunker, *member);
  }
  TX_EACH (member, members) {
    finish_member(chunker, *member);
    if (chunker->cut->has_loops && ((*member)->is_huge || tx_is_loop_member(*member)))
      TX_PUSH(context, chunker->repeated, *member);
  }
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
    else if (!tx_loop_member_around(cut, *stage))
      tx_put_stage(graph, *stage);
  add_phase(chunker, members, tx_leader_of(cut, phase) && tx_leader_of(cut, phase)->descends);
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
  TX_EACH (member, cut->list)
    if (tx_is_loop_member(*member))
      (*member)->model->loop->exits.count = 0;
  if (graph->loops.count > 0) // for their nesting
    tx_graph_prune(graph);
}

static void note_cut(tx_plan *plan, const tx_cut *cut, const tx_stage *tensor) {
  tx_context *context = plan->graph->context;
  const char *name = NULL;
  TX_EACH (member, cut->list) // from the last to the first
    name = (*member)->is_huge && (*member)->stage->name ? (*member)->stage->name : name;
  const char *message = tx_format(context, "%s is computed in %d chunks along its dimension %d%s",
                                  name ? tx_format(context, "`%s`", name) : "a tensor", cut->chunks,
                                  tx_member_of(cut, tensor)->index,
                                  cut->has_loops ? ", and rounds are run again from checkpoints" : "");
  TX_PUSH(context, plan->economies, (tx_site){tensor->span, .message = message});
}

void tx_make_cuts(tx_plan *plan, const tx_economies *economies) {
  tx_graph *graph = plan->graph;
  tx_stage **uncut = // by the id of the origin
      tx_duplicate(graph->context, graph->stages.items, (size_t)graph->stages.count, sizeof *uncut);
  int numbered = 0;
  TX_EACH (wanted, economies->cuts) {
    tx_stage *tensor = uncut[wanted->tensor->id];
    if (!tx_is_in_graph(graph, tensor) || numbered + wanted->chunks > TX_MOST_CHUNKS)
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
