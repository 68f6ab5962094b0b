// The inverse is guessed from the subscripts' digits, and then checked.
#include "passes/plan/invert.h"
#include "ir/affine.h"

// Each term of a subscript is a digit of it, and may in turn be a digit of an index.
static void add_digits(tx_graph *graph, tx_expr subscript, tx_expr wanted, tx_expr *point) {
  tx_affine sum = tx_affine_of(subscript);
  for (int k = 0; k < sum.count; k++) {
    tx_expr atom = sum.terms[k].atom, digit = tx_quotient(graph, wanted, TX_MAX(sum.terms[k].factor, 1));
    if (k > 0)
      digit = tx_remainder(graph, digit, tx_wrapping_add(atom->range.high, 1));
    atom = atom->op == TX_OP_MODULO ? atom->operands[0] : atom;
    if (atom->op == TX_OP_FLOOR_DIVIDE) {
      digit = tx_multiply(graph, digit, atom->operands[1]);
      atom = atom->operands[0];
    }
    if (atom->op == TX_OP_INDEX)
      point[atom->number] = point[atom->number] ? tx_add(graph, point[atom->number], digit) : digit;
  }
}

bool tx_reads_element(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *wanted,
                      const tx_expr *point) {
  for (int k = 0; k < read->count; k++) {
    tx_expr subscript = tx_substitute(graph, read->operands[k], reader->domain, point, reader->depth);
    if (!tx_equals(tx_subtract(graph, subscript, wanted[k]), 0))
      return false;
  }
  return true;
}

bool tx_invert_read(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *wanted,
                    tx_expr *point) {
  const tx_stage *stage = read->stage;
  tx_expr elements = tx_integer(graph, 1), complete[TX_MAX_DOMAIN];
  for (int k = 0; k < reader->depth; k++)
    point[k] = reader->domain[k]->range.high == 0 ? tx_integer(graph, 0) : NULL;
  for (int k = 0; k < read->count; k++)
    add_digits(graph, read->operands[k], wanted[k], point);
  for (int k = 0; k < reader->depth; k++) {
    tx_expr index = reader->domain[k];
    complete[k] = point[k] ? point[k] : tx_fresh_index(graph, tx_extent(index));
    if (index->range.high > 0 && !tx_equals(tx_within(graph, complete[k], tx_extent(index)), 1))
      return false;
    elements = point[k] ? tx_multiply(graph, elements, tx_extent(index)) : elements;
  }
  return elements == tx_product(graph, stage->shape, stage->rank) &&
         tx_reads_element(graph, reader, read, wanted, complete);
}
