// A cut starts at one index of a huge tensor, and spreads along the reads that keep to it: to the tensor's
// readers, to its huge neighbours and theirs, and over the bridges between those, such as a softmax's row
// statistics. It stops at the products beyond, so that the rest of the program stays whole.
#include "passes/memory/cut.h"
#include "ir/affine.h"
#include "ir/analysis/rounding.h"

// Chunks of unequal lengths start at multiples of this, if they are long, so that they keep their alignment.
enum { ALIGNED_LENGTH = 64 };

// Of the tensor that is cut. A round's gates are several times its state, and all should go together.
enum { HUGE_SHARE = 2, HUGE_SHARE_AMONG_LOOPS = 8 };

typedef struct {
  tx_graph *graph;
  const tx_usage *usage;
  double huge; // in elements
  tx_cut cut;
} spreader;

// The length that cuts `extent` at the same fractions as a member's own, as after a reshape; or NULL.
static tx_expr matching_length(tx_graph *graph, const tx_cut_member *member, tx_expr extent) {
  tx_expr own = member->extent;
  if (extent == own)
    return member->length;
  if (!tx_is_constant(extent) || !tx_is_constant(own) || extent->value.integer < 1)
    return NULL;
  int64_t common = tx_common_divisor(own->value.integer, member->length->value.integer),
          units = own->value.integer / common;
  return extent->value.integer % units == 0
             ? tx_integer(graph, extent->value.integer / units * (member->length->value.integer / common))
             : NULL;
}

static bool has_same_chunks(const tx_cut_member *member, const tx_cut_member *source) {
  return source && !source->spans_chunks && !source->is_flipped && source->extent == member->extent &&
         source->length == member->length;
}

static bool follows_round(tx_graph *graph, const tx_cut_member *counter, tx_expr round, tx_expr read,
                          const tx_cut_member *source) {
  return has_same_chunks(counter, source) &&
         read->operands[source->index] ==
             tx_position_of(graph, counter->model->loop, round, counter->descends);
}

static bool lines_up(tx_graph *graph, int chunks, const tx_cut_member *reader, tx_expr read,
                     const tx_cut_member *source) {
  if (tx_is_loop_member(reader))
    return follows_round(graph, reader, tx_round_of(graph, reader->model->loop), read, source);
  if (source->spans_chunks || source->is_flipped ||
      matching_length(graph, reader, source->extent) != source->length)
    return false;
  tx_expr subscript = read->operands[source->index], index = reader->model->domain[reader->index];
  if (subscript == index || !tx_is_constant(source->extent))
    return subscript == index && reader->extent == source->extent;
  tx_expr chunk = tx_fresh_index(graph, tx_integer(graph, chunks)),
          position =
              tx_add(graph, tx_multiply(graph, chunk, reader->length), tx_fresh_index(graph, reader->length));
  tx_expr within = tx_subtract(graph, tx_substitute(graph, subscript, &index, &position, 1),
                               tx_multiply(graph, chunk, source->length));
  return tx_equals(tx_within(graph, within, source->length), 1);
}

bool tx_reads_own_chunk(tx_graph *graph, const tx_cut *cut, const tx_cut_member *reader, tx_expr read) {
  const tx_cut_member *source = tx_member_of(cut, read->stage);
  return reader && source && lines_up(graph, cut->chunks, reader, read, source);
}

bool tx_reads_own_round(tx_graph *graph, const tx_cut *cut, const tx_cut_member *counter, tx_expr round,
                        tx_expr read) {
  return follows_round(graph, counter, round, read, tx_member_of(cut, read->stage));
}

bool tx_has_base_in_chunks(const tx_cut *cut, const tx_cut_member *update) {
  const tx_cut_member *base = tx_member_of(cut, update->model->base);
  return !update->spans_chunks && has_same_chunks(update, base) && base->index == update->index;
}

static tx_loop *outermost_loop(const tx_stage *stage) {
  tx_loop *loop = stage->runs_in;
  while (loop && loop->parent)
    loop = loop->parent;
  return loop;
}

tx_cut_member *tx_loop_member_around(const tx_cut *cut, const tx_stage *stage) {
  return stage->runs_in ? tx_member_of(cut, outermost_loop(stage)->counter) : NULL;
}

// A member's own stage, or all those of its loop, which lie together.
static tx_stages stages_of(const tx_graph *graph, const tx_cut_member *member) {
  int first = member->stage->id, last = first;
  if (tx_is_loop_member(member))
    TX_EACH (exit, member->stage->loop->exits)
      last = TX_MAX(last, (*exit)->id);
  return (tx_stages){graph->stages.items + first, last + 1 - first, last + 1 - first};
}

// ---- Spreading

static bool may_join_loop(const spreader *spreader, const tx_loop *loop) {
  return !loop->parent && !loop->counter->chunk && !tx_member_of(&spreader->cut, loop->counter);
}

static bool may_join(const spreader *spreader, const tx_stage *stage, int index) {
  if (stage->loop)
    return stage->kind == TX_STAGE_STACKED && index == stage->axis && may_join_loop(spreader, stage->loop);
  if (!stage->body || stage->runs_in || stage->owner || stage->length || stage->chunk ||
      tx_member_of(&spreader->cut, stage))
    return false;
  return tx_has_lines(stage) ? index != stage->axis
                             : index < stage->rank || !tx_finds_position(stage->combine);
}

static bool is_huge(const spreader *spreader, const tx_stage *stage) {
  return (double)tx_stage_elements(stage) >= spreader->huge;
}

static void add_member(spreader *spreader, tx_cut_member member) {
  tx_context *context = spreader->graph->context;
  member.model = tx_duplicate(context, member.stage, 1, sizeof *member.stage);
  member.is_huge = is_huge(spreader, member.stage) && !member.spans_chunks;
  member.is_result = spreader->usage[member.stage->id].is_result;
  tx_cut_member *joined = tx_duplicate(context, &member, 1, sizeof member);
  tx_map_put(context, &spreader->cut.members, member.stage, joined);
  TX_PUSH(context, spreader->cut.list, joined);
}

static tx_cut_member counter_of(tx_loop *loop, tx_expr length, bool descends) {
  return (tx_cut_member){loop->counter,        loop->counter,       0, loop->bound, length,
                         .spans_chunks = true, .descends = descends};
}

static void join_loop(spreader *spreader, tx_cut_member counter) {
  spreader->cut.has_loops = true;
  add_member(spreader, counter);
  TX_EACH (exit, counter.stage->loop->exits)
    add_member(spreader, (tx_cut_member){*exit, NULL, (*exit)->axis, counter.extent, counter.length,
                                         .spans_chunks = (*exit)->twin,
                                         .is_flipped = (*exit)->is_reversed != counter.descends});
}

static void join(spreader *spreader, tx_cut_member member) {
  if (member.stage->loop)
    join_loop(spreader, counter_of(member.stage->loop, member.length, member.stage->is_reversed));
  else
    add_member(spreader, member);
}

// As a loop's derivative has, for a body that updates a part of its state.
static bool updates_each_round(const tx_graph *graph, const tx_stage *stage, int index) {
  return graph->loops.count > 0 && stage->target && index < stage->rank &&
         stage->target[index] == stage->domain[index] &&
         stage->shape[index] == tx_extent(stage->domain[index]);
}

static tx_cut_member member_at(const tx_graph *graph, tx_stage *stage, int index) {
  if (stage->loop)
    return (tx_cut_member){stage, stage, index, .extent = stage->shape[index]};
  return (tx_cut_member){stage, stage, index, tx_extent(stage->domain[index]),
                         .spans_chunks =
                             stage->base ? !updates_each_round(graph, stage, index) : index >= stage->rank};
}

// It has no `length` if the stage cannot be cut there as its neighbour is.
static tx_cut_member beside(const spreader *spreader, const tx_cut_member *neighbour, tx_stage *stage,
                            int index) {
  if (!may_join(spreader, stage, index))
    return (tx_cut_member){0};
  tx_cut_member member = member_at(spreader->graph, stage, index);
  member.length = matching_length(spreader->graph, neighbour, member.extent);
  return member;
}

static void spread_to_loop(spreader *spreader, const tx_cut_member *source, const tx_use *use) {
  tx_loop *loop = outermost_loop(use->reader);
  for (int descends = 0; descends < 2 && use->read && may_join_loop(spreader, loop); descends++) {
    tx_cut_member counter = counter_of(loop, source->length, descends);
    if (lines_up(spreader->graph, spreader->cut.chunks, &counter, use->read, source))
      join_loop(spreader, counter);
  }
}

// Between an update and its base, either of which is the member.
static void spread_along_update(spreader *spreader, const tx_cut_member *member, const tx_stage *update,
                                tx_stage *other) {
  if (member->spans_chunks || member->is_flipped ||
      !updates_each_round(spreader->graph, update, member->index))
    return;
  tx_cut_member joining = beside(spreader, member, other, member->index);
  if (joining.length && !joining.spans_chunks)
    join(spreader, joining);
}

static void spread_to_reader(spreader *spreader, const tx_cut_member *source, const tx_use *use,
                             bool as_bridge) {
  for (int index = 0; use->read && index < use->reader->depth; index++) {
    tx_cut_member reader = beside(spreader, source, use->reader, index);
    reader.is_bridge = as_bridge;
    if (reader.length && lines_up(spreader->graph, spreader->cut.chunks, &reader, use->read, source) &&
        !(as_bridge && (reader.spans_chunks || tx_is_product(spreader->graph, use->reader))))
      join(spreader, reader);
  }
}

static void spread_to_readers(spreader *spreader, const tx_cut_member *source, bool as_bridges) {
  TX_EACH (use, spreader->usage[source->stage->id].uses)
    if (as_bridges || (use->read && !use->reader->runs_in))
      spread_to_reader(spreader, source, use, as_bridges);
    else if (use->reader->runs_in)
      spread_to_loop(spreader, source, use);
    else
      spread_along_update(spreader, source, use->reader, use->reader);
}

static void spread_to_huge_inputs(spreader *spreader, const tx_cut_member *reader, const tx_stage *stage) {
  tx_exprs reads = tx_stage_reads(spreader->graph, stage);
  TX_EACH (read, reads)
    for (int index = 0; is_huge(spreader, (*read)->stage) && index < (*read)->count; index++) {
      tx_cut_member source = beside(spreader, reader, (*read)->stage, index);
      if (source.length && lines_up(spreader->graph, spreader->cut.chunks, reader, *read, &source))
        join(spreader, source);
    }
  if (stage == reader->stage && stage->target)
    spread_along_update(spreader, reader, stage, stage->base);
}

// ---- Phases

static int phase_after(spreader *spreader, tx_stage *input, bool in_chunks) {
  tx_cut_member *source = tx_member_of(&spreader->cut, input);
  if (source)
    *(in_chunks ? &source->is_read_in_chunks : &source->is_read_whole) = true;
  return spreader->cut.phases[tx_outermost(input)->id] + (source && !in_chunks);
}

// `member` is the stage's own, that of its loop, or NULL.
static int find_phase(spreader *spreader, const tx_stage *stage, const tx_cut_member *member) {
  tx_graph *graph = spreader->graph;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  tx_exprs reads = member ? tx_stage_reads(graph, stage) : (tx_exprs){0};
  int phase = 0;
  TX_EACH (input, inputs) {
    if (member && tx_is_loop_member(member) && tx_loop_member_around(&spreader->cut, *input) == member)
      continue;
    bool in_chunks =
        member && *input != stage->operand &&
        (*input != stage->base || (stage == member->stage && tx_has_base_in_chunks(&spreader->cut, member)));
    TX_EACH (read, reads)
      if ((*read)->stage == *input) {
        bool is_own = tx_reads_own_chunk(graph, &spreader->cut, member, *read);
        phase_after(spreader, *input, is_own);
        in_chunks &= is_own;
      }
    int after = phase_after(spreader, *input, in_chunks);
    phase = TX_MAX(phase, after);
  }
  return phase;
}

// The loops of a phase go the same way.
static void place_loop(spreader *spreader, tx_cut_member *counter) {
  tx_cut *cut = &spreader->cut;
  tx_stages stages = stages_of(spreader->graph, counter);
  int phase = 0;
  TX_EACH (stage, stages) {
    int own = find_phase(spreader, *stage, counter);
    phase = TX_MAX(phase, own);
  }
  while (tx_leader_of(cut, phase) && tx_leader_of(cut, phase)->descends != counter->descends)
    phase++;
  tx_map_put(spreader->graph->context, &cut->leaders, (void *)(intptr_t)(phase + 1), counter);
  TX_EACH (stage, stages)
    cut->phases[(*stage)->id] = phase;
}

static void find_phases(spreader *spreader) {
  tx_cut *cut = &spreader->cut;
  TX_EACH (member, cut->list)
    (*member)->is_read_in_chunks = (*member)->is_read_whole = false;
  cut->last_phase = 0;
  cut->leaders = (tx_map){0};
  tx_stages stages = tx_outer_stages(spreader->graph);
  TX_EACH (stage, stages) {
    tx_cut_member *member = tx_member_of(cut, *stage), *counter = tx_loop_member_around(cut, *stage);
    if (!counter)
      cut->phases[(*stage)->id] = find_phase(spreader, *stage, member);
    else if (counter == member)
      place_loop(spreader, counter);
    if (member)
      cut->last_phase = TX_MAX(cut->last_phase, cut->phases[(*stage)->id]);
  }
}

static bool leads_to_a_member(const spreader *spreader, const tx_stage *bridge) {
  const tx_cut *cut = &spreader->cut;
  TX_EACH (use, spreader->usage[bridge->id].uses)
    if (tx_member_of(cut, use->reader) && cut->phases[use->reader->id] == cut->phases[bridge->id])
      return true;
  return false;
}

// A bridge is there to save a phase, which it does only if a member waits for it.
static void drop_idle_bridges(spreader *spreader) {
  tx_cut *cut = &spreader->cut;
  cut->list.count = 0;
  for (int id = spreader->graph->stages.count - 1; id >= 0; id--) {
    tx_cut_member *member = tx_member_of(cut, spreader->graph->stages.items[id]);
    if (member && member->is_bridge && !leads_to_a_member(spreader, member->stage))
      tx_map_put(spreader->graph->context, &cut->members, member->stage, NULL);
    else if (member)
      TX_PUSH(spreader->graph->context, cut->list, member);
  }
}

static void grow(spreader *spreader) {
  tx_cut *cut = &spreader->cut;
  for (int k = 0; k < cut->list.count; k++) {
    if (cut->list.items[k]->is_huge)
      spread_to_readers(spreader, cut->list.items[k], false);
    tx_stages stages = stages_of(spreader->graph, cut->list.items[k]);
    TX_EACH (stage, stages)
      spread_to_huge_inputs(spreader, cut->list.items[k], *stage);
  }
  for (int k = 0; k < cut->list.count; k++)
    spread_to_readers(spreader, cut->list.items[k], true);
  cut->phases = TX_NEW_ARRAY(spreader->graph->context, int, spreader->graph->stages.count);
  find_phases(spreader);
  drop_idle_bridges(spreader);
  find_phases(spreader);
}

// ---- Choosing the index

// Equal chunks share all their kernels, so a few more are better than one that differs.
static tx_expr choose_length(tx_graph *graph, tx_expr extent, int *chunks) {
  int64_t least = extent->range.low;
  *chunks = (int)TX_MIN(*chunks, TX_MAX(least, 1));
  if (!tx_is_constant(extent))
    return tx_quotient(graph, extent, *chunks);
  for (int more = *chunks; more < 2 * *chunks; more++)
    if (least % more == 0) {
      *chunks = more;
      return tx_integer(graph, least / more);
    }
  int64_t length = (least + *chunks - 1) / *chunks;
  length -= length > 4 * ALIGNED_LENGTH ? length % ALIGNED_LENGTH : 0;
  *chunks = (int)((least + length - 1) / length);
  return tx_integer(graph, length);
}

// In elements. What comes earlier in it decides.
typedef struct {
  double held, phases, traffic;
} cut_cost;

// Each chunk reads again what does not move with it, and adds to each total.
static cut_cost cost_of(const spreader *spreader, const tx_stage *tensor, int wanted) {
  const tx_cut *cut = &spreader->cut;
  cut_cost cost = {(double)tx_stage_elements(tensor) / TX_MIN(cut->chunks, wanted), cut->last_phase, 0};
  TX_EACH (at, cut->list) {
    const tx_cut_member *member = *at;
    double elements = (double)tx_stage_elements(member->stage);
    cost.held += member->is_huge && member->is_read_whole ? elements : 0;
    if (cut->has_loops && member->is_huge && member->stage != tensor &&
        member->stage->loop) // it would be stored too
      cost.held -= elements;
    cost.traffic += member->spans_chunks ? 2 * cut->chunks * elements : 0;
    tx_exprs reads = tx_stage_reads(spreader->graph, member->stage);
    TX_EACH (read, reads)
      if (!((*read)->indices >> member->index & 1))
        cost.traffic += cut->chunks * (double)tx_stage_elements((*read)->stage);
  }
  return cost;
}

static bool is_cheaper(cut_cost a, cut_cost b) {
  return a.held != b.held       ? a.held < b.held
         : a.phases != b.phases ? a.phases < b.phases
                                : a.traffic < b.traffic;
}

tx_cut tx_choose_cut(tx_graph *graph, tx_stage *tensor, int chunks) {
  const tx_usage *usage = tx_find_uses(graph);
  double elements = (double)tx_stage_elements(tensor);
  tx_cut best = {0};
  cut_cost least = {.held = elements};
  for (int index = 0; (tensor->loop || (tensor->body && !tensor->base)) && index < tensor->rank; index++) {
    spreader spreader = {graph,
                         usage,
                         elements / (graph->loops.count > 0 ? HUGE_SHARE_AMONG_LOOPS : HUGE_SHARE),
                         {.chunks = chunks}};
    tx_cut_member first = member_at(graph, tensor, index);
    first.length = choose_length(graph, first.extent, &spreader.cut.chunks);
    if (spreader.cut.chunks < 2 || !may_join(&spreader, tensor, index))
      continue;
    join(&spreader, first);
    grow(&spreader);
    cut_cost cost = cost_of(&spreader, tensor, chunks);
    if (is_cheaper(cost, least)) {
      least = cost;
      best = spreader.cut;
    }
  }
  return best;
}
