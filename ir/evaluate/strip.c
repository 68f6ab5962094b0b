#include "ir/evaluate/strip.h"
#include "ir/lanes.h"

typedef struct {
  int64_t begin, end;
} lane_range;

tx_strip *tx_strip_new(tx_context *context, const tx_routine *routine) {
  tx_strip *strip = TX_NEW(context, tx_strip);
  strip->routine = routine;
  strip->values = TX_NEW_ARRAY(context, const tx_scalar *, routine->instructions.count);
  strip->memory = TX_NEW_ARRAY(context, tx_scalar, routine->instructions.count * routine->width);
  return strip;
}

void tx_keep_first_failure(tx_check_failure *kept, tx_check_failure other) {
  if (other.check && (!kept->check || other.position < kept->position ||
                      (other.position == kept->position && other.check->id < kept->check->id)))
    *kept = other;
}

static bool within(int64_t subscript, int64_t extent) { return subscript >= 0 && subscript < extent; }

void tx_strip_locate(const tx_strip *strip, const tx_host_tensor *storage, const int *subscripts,
                     tx_scalar *offsets) {
  tx_lanes_ramp((tx_scalar){0}, 0, offsets, strip->length);
  for (int k = 0; k < storage->rank; k++) {
    const tx_scalar *lanes = strip->values[subscripts[k]];
    for (int lane = 0; lane < strip->length; lane++) {
      int64_t offset = offsets[lane].integer, subscript = lanes[lane].integer;
      offsets[lane].integer =
          offset >= 0 && within(subscript, storage->shape[k]) ? offset + subscript * storage->strides[k] : -1;
    }
  }
}

// Narrows `lanes` to those where first + slope * lane is within the extent. They are always one run.
static void clip(lane_range *lanes, int64_t first, int64_t slope, int64_t extent) {
  while (lanes->begin < lanes->end && !within(tx_wrapping_add(first, slope * lanes->begin), extent))
    lanes->begin++;
  while (lanes->begin < lanes->end && !within(tx_wrapping_add(first, slope * (lanes->end - 1)), extent))
    lanes->end--;
}

static const tx_scalar *read_strided(const tx_strip *strip, const tx_instruction *instruction,
                                     const tx_host_tensor *source, tx_scalar *out, int count) {
  lane_range inside = {0, count};
  int64_t first = 0, stride = 0;
  for (int k = 0; k < source->rank; k++) {
    int64_t subscript = strip->values[instruction->operands[k]]->integer;
    int64_t slope = strip->routine->instructions.items[instruction->operands[k]].slope;
    clip(&inside, subscript, slope, source->shape[k]);
    first = tx_wrapping_add(first, tx_wrapping_multiply(subscript, source->strides[k]));
    stride = tx_wrapping_add(stride, tx_wrapping_multiply(slope, source->strides[k]));
  }
  int found = (int)(inside.end - inside.begin);
  if (found < count)
    tx_lanes_ramp((tx_scalar){0}, 0, out, count);
  else if (instruction->by_lane && stride == 1 && tx_type_bytes(source->type) == sizeof(tx_scalar) &&
           (uintptr_t)source->data % sizeof(tx_scalar) == 0)
    return (const tx_scalar *)source->data + first;
  tx_lanes_load(source->type, source->data,
                tx_wrapping_add(first, tx_wrapping_multiply(stride, inside.begin)), stride,
                out + inside.begin, found);
  return out;
}

static const tx_scalar *read_stage(const tx_strip *strip, const tx_instruction *instruction, tx_scalar *out,
                                   int count) {
  const tx_host_tensor *source = &strip->routine->storage[instruction->node->stage->id];
  if (!instruction->takes_lanes)
    return read_strided(strip, instruction, source, out, count);
  tx_strip_locate(strip, source, instruction->operands, out);
  tx_lanes_gather(source->type, source->data, out, count);
  return out;
}

// An index that the instruction ignores counts as 0, since the instruction is not repeated along it.
static int64_t place_in_domain(const tx_strip *strip, const tx_instruction *instruction, int lane) {
  const tx_routine *routine = strip->routine;
  int64_t place = 0;
  for (int k = 0; k < routine->depth; k++)
    place = place * routine->extents[k] + (tx_has_axis(instruction->node->indices, k)
                                               ? strip->position[k] + (k == routine->axis ? lane : 0)
                                               : 0);
  return place;
}

static const tx_scalar *operand(const tx_strip *strip, const tx_instruction *instruction, int k) {
  return strip->values[instruction->operands[k]];
}

static void check(tx_strip *strip, const tx_instruction *instruction) {
  const tx_scalar *needed = operand(strip, instruction, 1), *subscript = operand(strip, instruction, 2);
  const tx_scalar *extent = operand(strip, instruction, 3);
  int count = instruction->takes_lanes ? strip->length : 1;
  for (int lane = 0; lane < count; lane++)
    if (needed[lane].integer && !within(subscript[lane].integer, extent[lane].integer)) {
      tx_keep_first_failure(&strip->failure,
                            (tx_check_failure){instruction->node, place_in_domain(strip, instruction, lane),
                                               subscript[lane].integer, extent[lane].integer});
      return;
    }
}

// Returns where the lanes are: `out`, unless they are somewhere already.
static const tx_scalar *compute(tx_strip *strip, const tx_instruction *instruction, tx_scalar *out) {
  tx_expr node = instruction->node;
  int count = instruction->by_lane ? strip->length : 1;
  const tx_scalar *operands[3] = {0};
  for (int k = 0; k < TX_MIN(node->count, TX_COUNT(operands)); k++)
    operands[k] = operand(strip, instruction, k);
  switch (node->op) {
  case TX_OP_CONSTANT: return &node->value;
  case TX_OP_INDEX: out->integer = strip->position[node->number]; break;
  case TX_OP_SIZE: out->integer = strip->routine->sizes[node->number]; break;
  case TX_OP_READ: return read_stage(strip, instruction, out, count);
  case TX_OP_SELECT: tx_lanes_select(operands, out, count); break;
  case TX_OP_CONVERT: tx_lanes_convert(node->operands[0]->type, node->target, operands[0], out, count); break;
  case TX_OP_REINTERPRET:
    for (int lane = 0; lane < count; lane++)
      out[lane] = tx_evaluate_node(node, &operands[0][lane]);
    break;
  case TX_OP_CHECK: check(strip, instruction); return operands[0];
  default: tx_lanes_apply(node->op, node->operands[0]->type, operands, out, count);
  }
  return out;
}

static void run_instructions(tx_strip *strip, int begin, int end, uint32_t moved) {
  const tx_routine *routine = strip->routine;
  for (int k = begin; k < end; k++) {
    const tx_instruction *instruction = &routine->instructions.items[k];
    if (strip->values[k] && !(instruction->node->indices & moved))
      continue;
    tx_scalar *out = strip->memory + (ptrdiff_t)k * routine->width;
    const tx_scalar *lanes = compute(strip, instruction, out);
    if (instruction->spread) // to the full width, since it may outlast a short strip
      tx_lanes_ramp(*lanes, instruction->slope, out, routine->width);
    strip->values[k] = instruction->spread ? out : lanes;
  }
}

const tx_scalar *tx_strip_run(tx_strip *strip, const int64_t *position) {
  const tx_routine *routine = strip->routine;
  uint32_t moved = 0;
  for (int k = 0; k < routine->depth; k++) {
    moved |= (uint32_t)(strip->position[k] != position[k]) << k;
    strip->position[k] = position[k];
  }
  int64_t end = routine->extents[routine->axis];
  if (routine->length >= 0) {
    run_instructions(strip, 0, routine->length + 1, moved);
    end = TX_MAX(TX_MIN(end, strip->values[routine->length]->integer), position[routine->axis]);
    moved = ~0U; // the last strip may have been shorter, or empty
  }
  strip->length = (int)TX_MIN(routine->width, end - position[routine->axis]);
  if (strip->length > 0)
    run_instructions(strip, routine->length + 1, routine->instructions.count, moved);
  return strip->values[routine->body];
}
