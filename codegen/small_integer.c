#include "codegen/small_integer.h"
#include <inttypes.h>

enum { WIDEST_FIELD = 8, LARGEST_SMALL = 1 << 21, LARGEST_IN_16_BITS = 256 };

// (((element >> shift) & (2^width - 1)) ^ flip) - zero, for an element of a vector.
typedef struct {
  tx_expr element, shift, zero;
  int width;
  int64_t flip;
} field;

static bool is_within(tx_expr node, int64_t largest) {
  return !tx_is_float(node->type) && node->range.low >= -largest && node->range.high <= largest;
}

// Looks through conversions that keep an integer's value.
static tx_expr unconverted(tx_expr node) {
  while (node->op == TX_OP_CONVERT && !tx_is_float(node->operands[0]->type) && node->type != TX_BOOL &&
         node->operands[0]->range.low >= node->range.low && node->operands[0]->range.high <= node->range.high)
    node = node->operands[0];
  return node;
}

// If the node is `op` with a constant, returns that and leaves the other operand in its place.
static tx_expr take_constant(tx_expr *node, tx_op op) {
  for (int side = 0; side < 2 && (*node)->op == op; side++) {
    tx_expr constant = (*node)->operands[side];
    if (tx_is_constant(constant)) {
      *node = unconverted((*node)->operands[1 - side]);
      return constant;
    }
  }
  return NULL;
}

static bool find_bits(tx_graph *graph, tx_expr node, field *field) {
  tx_expr flip = take_constant(&node, TX_OP_XOR), mask = take_constant(&node, TX_OP_AND);
  bool is_shifted = node->op == TX_OP_SHIFT_RIGHT;
  field->shift = is_shifted ? node->operands[1] : tx_integer(graph, 0);
  field->element = is_shifted ? unconverted(node->operands[0]) : node;
  field->flip = flip ? flip->value.integer : 0;
  tx_dtype type = field->element->type;
  tx_interval shift = field->shift->range;
  int bits = 8 * tx_type_bytes(type);
  if (field->element->op != TX_OP_ELEMENT || type == TX_BOOL || bits > 32 || shift.low < 0 ||
      shift.high >= bits)
    return false;
  if (mask) {
    uint64_t ones = (uint64_t)mask->value.integer;
    field->width = ones & (ones + 1) ? 0 : __builtin_popcountll(ones);
  } else {
    field->width = bits - (int)shift.low;
  }
  if (field->width < 1 || field->width > WIDEST_FIELD || shift.high + field->width > bits ||
      (uint64_t)field->flip >> field->width)
    return false;
  if (mask || !tx_is_signed(type))
    return true;
  // With its sign bit flipped, a signed number counts up from its lowest value.
  field->flip = (int64_t)1 << (field->width - 1);
  field->zero = tx_add(graph, field->zero, tx_real(graph, TX_F32, (double)field->flip));
  return !flip;
}

static bool find_field(tx_graph *graph, tx_expr node, field *field) {
  field->zero = tx_zero(graph, TX_F32);
  // An operation on integers narrower than these might wrap.
  if (tx_type_bytes(node->type) < 4 || !tx_is_signed(node->type))
    return find_bits(graph, node, field);
  tx_expr added = take_constant(&node, TX_OP_ADD);
  if (added) {
    field->zero = tx_real(graph, TX_F32, -(double)added->value.integer);
  } else if (node->op == TX_OP_SUBTRACT) {
    field->zero = tx_convert(graph, node->operands[1], TX_F32);
    node = unconverted(node->operands[0]);
  }
  return find_bits(graph, node, field);
}

static const char *float_text(tx_emitter *emitter, tx_expr integer) {
  field field;
  if (!find_field(emitter->graph, unconverted(integer), &field))
    return tx_format(emitter->context, "small_to_float(%s)", tx_text(emitter, integer));
  const char *vector = tx_text(emitter, field.element->operands[0]),
             *position = tx_text(emitter, field.element->operands[1]), *shift = tx_text(emitter, field.shift),
             *zero = tx_text(emitter, field.zero);
  return tx_format(emitter->context, "field_to_float<%d, %" PRId64 ">(%s, %s, %s, %s)", field.width,
                   field.flip, vector, position, shift, zero);
}

static bool converts_exactly(tx_expr node) {
  if (node->op != TX_OP_CONVERT || !(node->contents & TX_HAS_DATA))
    return false;
  if (node->target == TX_F16 || node->target == TX_BF16)
    return is_within(node->operands[0], LARGEST_IN_16_BITS);
  return node->target == TX_F32 && is_within(node->operands[0], LARGEST_SMALL);
}

void tx_declare_small_integers(tx_emitter *emitter, tx_exprs roots) {
  tx_exprs nodes = tx_nodes(emitter->graph, roots.items, roots.count);
  TX_EACH (node, nodes) {
    if (!converts_exactly(*node) || tx_declaration_of(emitter, *node))
      continue;
    const char *text = float_text(emitter, (*node)->operands[0]), *name = tx_unique_name(emitter, "v");
    TX_LINE(emitter, "const float %s = %s;", name, text);
    tx_name_as(emitter, *node, name, tx_open_loops(emitter));
  }
}
