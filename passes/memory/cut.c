// A cut starts at one index of a huge tensor, and spreads along the reads that keep to it: to the tensor's
// readers, to its huge neighbours and theirs, and over the bridges between those, such as a softmax's row
// statistics. It stops at the products beyond, so that the rest of the program stays whole.
#include "passes/memory/cut.h"
#include "ir/affine.h"
#include "ir/analysis/rounding.h"

// Chunks of unequal lengths start at multiples of this, if they are long, so that they keep their alignment.
enum { ALIGNED_LENGTH = 64 };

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

static bool lines_up(tx_graph *graph, int chunks, const tx_cut_member *reader, tx_expr read,
                     const tx_cut_member *source) {
  if (source->spans_chunks || matching_length(graph, reader, source->extent) != source->length)
    return false;
  tx_expr subscript = read->operands[source->index], index = reader->stage->domain[reader->index];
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

// ---- Spreading

static bool may_join(const spreader *spreader, const tx_stage *stage, int index) {
  if (!stage->body || stage->owner || stage->length || stage->chunk || tx_member_of(&spreader->cut, stage))
    return false;
  return tx_has_lines(stage) ? index != stage->axis
                             : index < stage->rank || !tx_finds_position(stage->combine);
}

static bool is_huge(const spreader *spreader, const tx_stage *stage) {
  return (double)tx_stage_elements(stage) >= spreader->huge;
}

static void join(spreader *spreader, tx_cut_member member) {
  tx_context *context = spreader->graph->context;
  member.is_huge = is_huge(spreader, member.stage) && !member.spans_chunks;
  member.is_result = spreader->usage[member.stage->id].is_result;
  tx_cut_member *joined = tx_duplicate(context, &member, 1, sizeof member);
  tx_map_put(context, &spreader->cut.members, member.stage, joined);
  TX_PUSH(context, spreader->cut.list, joined);
}

static tx_cut_member member_at(tx_stage *stage, int index) {
  return (tx_cut_member){stage, index, tx_extent(stage->domain[index]),
                         .spans_chunks = stage->base || index >= stage->rank};
}

// It has no `length` if the stage cannot be cut there as its neighbour is.
static tx_cut_member beside(const spreader *spreader, const tx_cut_member *neighbour, tx_stage *stage,
                            int index) {
  if (!may_join(spreader, stage, index))
    return (tx_cut_member){0};
  tx_cut_member member = member_at(stage, index);
  member.length = matching_length(spreader->graph, neighbour, member.extent);
  return member;
}

static void spread_to_readers(spreader *spreader, const tx_cut_member *source, bool as_bridges) {
  TX_EACH (use, spreader->usage[source->stage->id].uses)
    for (int index = 0; use->read && index < use->reader->depth; index++) {
      tx_cut_member reader = beside(spreader, source, use->reader, index);
      reader.is_bridge = as_bridges;
      if (reader.length && lines_up(spreader->graph, spreader->cut.chunks, &reader, use->read, source) &&
          !(as_bridges && (reader.spans_chunks || tx_is_product(spreader->graph, use->reader))))
        join(spreader, reader);
    }
}

static void spread_to_huge_inputs(spreader *spreader, const tx_cut_member *reader) {
  tx_exprs reads = tx_stage_reads(spreader->graph, reader->stage);
  TX_EACH (read, reads)
    for (int index = 0; is_huge(spreader, (*read)->stage) && !(*read)->stage->base && index < (*read)->count;
         index++) {
      tx_cut_member source = beside(spreader, reader, (*read)->stage, index);
      if (source.length && lines_up(spreader->graph, spreader->cut.chunks, reader, *read, &source))
        join(spreader, source);
    }
}

// ---- Phases

static int phase_after(spreader *spreader, tx_stage *input, bool in_chunks) {
  tx_cut_member *source = tx_member_of(&spreader->cut, input);
  if (source)
    *(in_chunks ? &source->is_read_in_chunks : &source->is_read_whole) = true;
  return spreader->cut.phases[tx_outermost(input)->id] + (source && !in_chunks);
}

static int find_phase(spreader *spreader, const tx_stage *stage) {
  tx_graph *graph = spreader->graph;
  const tx_cut_member *member = tx_member_of(&spreader->cut, stage);
  int phase = stage->base ? phase_after(spreader, stage->base, false) : 0;
  tx_stages inputs = member ? (tx_stages){0} : tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs) {
    int after = phase_after(spreader, *input, false);
    phase = TX_MAX(phase, after);
  }
  tx_exprs reads = member ? tx_stage_reads(graph, stage) : (tx_exprs){0};
  TX_EACH (read, reads) {
    int after =
        phase_after(spreader, (*read)->stage, tx_reads_own_chunk(graph, &spreader->cut, member, *read));
    phase = TX_MAX(phase, after);
  }
  return phase;
}

static void find_phases(spreader *spreader) {
  tx_cut *cut = &spreader->cut;
  TX_EACH (member, cut->list)
    (*member)->is_read_in_chunks = (*member)->is_read_whole = false;
  cut->last_phase = 0;
  tx_stages stages = tx_outer_stages(spreader->graph);
  TX_EACH (stage, stages) {
    int phase = cut->phases[(*stage)->id] = find_phase(spreader, *stage);
    if (tx_member_of(cut, *stage))
      cut->last_phase = TX_MAX(cut->last_phase, phase);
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
    spread_to_huge_inputs(spreader, cut->list.items[k]);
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
  for (int index = 0; tensor->body && !tensor->base && index < tensor->rank; index++) {
    spreader spreader = {graph, usage, elements / 2, {.chunks = chunks}};
    tx_cut_member first = member_at(tensor, index);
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
