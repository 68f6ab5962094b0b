#include "passes/scatter/rows.h"
#include "ir/affine.h"
#include "ir/analysis/solve.h"

static tx_expr digit_of(tx_graph *graph, tx_expr subscript, int64_t unit) {
  return unit ? tx_quotient(graph, subscript, unit) : tx_integer(graph, 0);
}

static tx_expr rest_of(tx_graph *graph, tx_expr subscript, int64_t unit) {
  return unit ? tx_remainder(graph, subscript, unit) : subscript;
}

static const tx_expr *count_digits(tx_graph *graph, const tx_row_writes *writes, tx_expr *extents) {
  for (int k = 0; k < writes->update->rank; k++)
    extents[k] = writes->units[k] ? tx_quotient_up(graph, writes->update->shape[k], writes->units[k])
                                  : tx_integer(graph, 1);
  return extents;
}

// Data that moves a subscript in whole steps, as in `page * 64 + d`, leaves what is within a step to the row.
static int64_t find_unit(tx_graph *graph, tx_expr subscript) {
  tx_affine sum = tx_affine_of(subscript), chosen = {0};
  for (int k = 0; k < sum.count; k++)
    if (sum.terms[k].atom->contents & TX_HAS_DATA)
      chosen.terms[chosen.count++] = sum.terms[k];
  if (chosen.count == 0)
    return 0;
  int64_t unit = tx_known_divisor(tx_affine_expr(graph, &chosen));
  return unit > 1 && !(rest_of(graph, subscript, unit)->contents & TX_HAS_DATA) ? unit : 1;
}

// An index that chooses rows cannot also run along them, so whatever subscript has one joins the key.
static void separate_indices(tx_graph *graph, tx_row_writes *writes) {
  int rank = writes->update->rank;
  unsigned choosing = writes->guard->indices;
  for (int k = 0; k < rank; k++)
    choosing |= digit_of(graph, writes->subscripts[k], writes->units[k])->indices;
  writes->along = 0;
  for (int k = 0; k < rank; k++) {
    unsigned indices = rest_of(graph, writes->subscripts[k], writes->units[k])->indices;
    if (indices & choosing) {
      writes->units[k] = 1;
      separate_indices(graph, writes);
      return;
    }
    writes->along |= indices;
  }
}

static tx_solution solve_along(tx_graph *graph, const tx_row_writes *writes, const tx_expr *element) {
  tx_expr written[TX_MAX_RANK], wanted[TX_MAX_RANK];
  for (int k = 0; k < writes->update->rank; k++) {
    written[k] = rest_of(graph, writes->subscripts[k], writes->units[k]);
    wanted[k] = rest_of(graph, element[k], writes->units[k]);
  }
  return tx_solve_read(graph, writes->update, tx_read(graph, writes->update->base, written), wanted);
}

static bool may_collide_in_a_row(tx_graph *graph, const tx_row_writes *writes) {
  tx_expr element[TX_MAX_RANK];
  for (int k = 0; k < writes->update->rank; k++)
    element[k] = tx_fresh_index(graph, writes->update->shape[k]);
  return solve_along(graph, writes, element).free.count > 0;
}

tx_row_writes tx_find_row_writes(tx_graph *graph, const tx_stage *update) {
  tx_row_writes writes = {update, .guard = tx_boolean(graph, true)};
  int rank = update->rank;
  for (int k = 0; k < rank; k++) {
    tx_expr subscript = update->target[k];
    for (; tx_may_be_dropped(subscript); subscript = subscript->operands[1])
      writes.guard = tx_and(graph, writes.guard, subscript->operands[0]);
    writes.subscripts[k] = subscript;
    writes.units[k] = find_unit(graph, subscript);
  }
  separate_indices(graph, &writes);
  if (may_collide_in_a_row(graph, &writes)) {
    for (int k = 0; k < rank; k++)
      writes.units[k] = writes.subscripts[k]->op != TX_OP_INDEX;
    separate_indices(graph, &writes);
  }
  return writes;
}

// Whether it is the index plus something else, in arithmetic that wraps at most at its own width.
static bool is_offset_from(tx_expr value, tx_expr index) {
  const tx_expr *operands = value->operands;
  if (value->op == TX_OP_CONVERT)
    return value->type == TX_I32 && operands[0]->type == TX_I64 && is_offset_from(operands[0], index);
  if (value->op != TX_OP_ADD && value->op != TX_OP_SUBTRACT)
    return value == index;
  bool in_second = value->op == TX_OP_ADD && operands[1]->indices & index->indices;
  return !(operands[!in_second]->indices & index->indices) && is_offset_from(operands[in_second], index);
}

// The last index along which a dimension's subscript makes a run, and which moves no other; or NULL.
static tx_expr find_run(const tx_row_writes *writes, int dimension) {
  const tx_stage *update = writes->update;
  unsigned others = writes->guard->indices;
  for (int k = 0; k < update->rank; k++)
    others |= k == dimension ? 0 : writes->subscripts[k]->indices;
  tx_expr subscript = writes->subscripts[dimension];
  // What wraps in 32 bits is then outside the tensor either way.
  if (subscript->op == TX_OP_CONVERT && subscript->operands[0]->type == TX_I32 &&
      update->shape[dimension]->range.high <= INT32_MAX)
    subscript = subscript->operands[0];
  for (int k = update->depth - 1; k >= 0; k--) {
    tx_expr index = update->domain[k];
    if (!(others >> k & 1) && tx_is_constant(tx_extent(index)) && index->range.high > 0 &&
        is_offset_from(subscript, index))
      return index;
  }
  return NULL;
}

bool tx_align_runs(tx_graph *graph, tx_stage *update, const tx_row_writes *writes, int dimension,
                   tx_exprs others) {
  tx_expr index = find_run(writes, dimension), zero = tx_integer(graph, 0);
  if (!index || !(writes->subscripts[dimension]->contents & TX_HAS_DATA) || index->indices & writes->along ||
      update->depth == TX_MAX_DOMAIN)
    return false;
  int64_t unit = index->range.high + 1;
  tx_expr start = tx_substitute(graph, writes->subscripts[dimension], &index, &zero, 1);
  start =
      tx_min(graph, tx_binary(graph, TX_OP_MAX, start, tx_integer(graph, -unit)), update->shape[dimension]);
  tx_expr shift = tx_remainder(graph, start, unit),
          half = tx_index(graph, update->depth, tx_integer(graph, 2));
  tx_expr rotated = tx_remainder(graph, tx_subtract(graph, index, shift), unit);
  TX_EACH (other, others)
    *other = tx_substitute(graph, *other, &index, &rotated, 1);
  tx_expr is_in_half =
      tx_binary(graph, TX_OP_EQUAL, tx_below(graph, index, shift), tx_below(graph, zero, half));
  update->body = tx_select(graph, is_in_half, tx_substitute(graph, update->body, &index, &rotated, 1),
                           tx_zero(graph, update->body->type));

  tx_exprs domain = {(tx_expr *)update->domain, update->depth, update->depth};
  TX_UNSHARE(graph->context, domain);
  TX_PUSH(graph->context, domain, half);
  update->domain = domain.items;
  update->depth = domain.count;
  tx_expr row = tx_add(graph, tx_quotient(graph, start, unit), half),
          has_terms = tx_binary(graph, TX_OP_LESS_EQUAL, half, shift);
  update->target[dimension] =
      tx_select(graph, tx_and(graph, writes->guard, has_terms),
                tx_add(graph, tx_times(graph, row, unit), index), tx_integer(graph, -1));
  return true;
}

tx_expr tx_count_rows(tx_graph *graph, const tx_row_writes *writes) {
  return tx_product(graph, count_digits(graph, writes, (tx_expr[TX_MAX_RANK]){0}), writes->update->rank);
}

tx_expr tx_key_of(tx_graph *graph, const tx_row_writes *writes, const tx_expr *element) {
  tx_expr digits[TX_MAX_RANK];
  for (int k = 0; k < writes->update->rank; k++)
    digits[k] = digit_of(graph, element[k], writes->units[k]);
  return tx_flatten(graph, digits, count_digits(graph, writes, (tx_expr[TX_MAX_RANK]){0}),
                    writes->update->rank);
}

tx_expr tx_key_of_write(tx_graph *graph, const tx_row_writes *writes) {
  tx_expr extents[TX_MAX_RANK], is_made = writes->guard;
  count_digits(graph, writes, extents);
  for (int k = 0; k < writes->update->rank; k++)
    is_made = tx_and(graph, is_made,
                     tx_within(graph, digit_of(graph, writes->subscripts[k], writes->units[k]), extents[k]));
  return tx_select(graph, is_made, tx_key_of(graph, writes, writes->subscripts),
                   tx_count_rows(graph, writes));
}

tx_expr tx_locate_in_row(tx_graph *graph, const tx_row_writes *writes, const tx_expr *element,
                         tx_expr *point) {
  tx_solution solution = solve_along(graph, writes, element);
  for (int k = 0; k < writes->update->depth; k++)
    point[k] = solution.point[k];
  return tx_and(graph, solution.exists, solution.matches);
}

void tx_row_subscripts(tx_graph *graph, const tx_row_writes *writes, tx_expr key, tx_expr wanted,
                       tx_expr *subscripts) {
  tx_expr extents[TX_MAX_RANK], digits[TX_MAX_RANK];
  count_digits(graph, writes, extents);
  key = tx_binary(graph, TX_OP_MODULO, key, tx_count_rows(graph, writes)); // which shows the digits' ranges
  tx_unflatten(graph, key, extents, writes->update->rank, digits);
  for (int k = 0; k < writes->update->rank; k++) {
    tx_expr digit = tx_select(graph, wanted, digits[k], tx_integer(graph, -1));
    wanted = writes->units[k] ? tx_boolean(graph, true) : wanted;
    subscripts[k] = tx_add(graph, tx_times(graph, digit, writes->units[k]),
                           rest_of(graph, writes->subscripts[k], writes->units[k]));
  }
}
