// After a product, an element may also need its partner, as RoPE's does. Partners are a power of two apart,
// so they differ in one bit of the kernel's row, and one thread has the accumulators of both. That bit is an
// element's side. Reads are judged on each side in turn, where the branches of the other have fallen away.
#include "passes/plan/placement.h"

static tx_expr side_of(tx_graph *graph, const tx_kernel *kernel) {
  return tx_remainder(graph, tx_quotient(graph, kernel->row, kernel->partner_distance), 2);
}

static tx_expr partner_row(tx_graph *graph, const tx_kernel *kernel) {
  int64_t distance = kernel->partner_distance;
  return tx_add(graph, tx_plus(graph, kernel->row, distance),
                tx_times(graph, side_of(graph, kernel), -2 * distance));
}

// The rows of any pair.
static void find_pair(tx_graph *graph, const tx_kernel *kernel, tx_expr rows[2]) {
  int64_t distance = kernel->partner_distance;
  tx_expr run = tx_fresh_index(graph, tx_quotient(graph, tx_extent(kernel->row), 2 * distance));
  rows[0] =
      tx_add(graph, tx_times(graph, run, 2 * distance), tx_fresh_index(graph, tx_integer(graph, distance)));
  rows[1] = tx_plus(graph, rows[0], distance);
}

static tx_expr at_row(tx_graph *graph, const tx_kernel *kernel, tx_expr expr, tx_expr row) {
  return tx_substitute(graph, expr, &kernel->row, &row, 1);
}

typedef enum { OWN, PARTNER, OUTSIDE, OTHER } kinship;

// Of a read in the reader's own indices.
static kinship find_kinship(tx_graph *graph, const tx_kernel *kernel, const tx_placement *reader,
                            tx_expr read, const tx_placement *writer, const tx_expr rows[2], int side) {
  const tx_stage *stage = read->stage;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < read->count; k++)
    subscripts[k] = at_row(graph, kernel, tx_at_placement(graph, reader, read->operands[k]), rows[side]);
  tx_expr inside = tx_is_inside(graph, stage, read->operands, subscripts),
          offset = tx_flatten(graph, subscripts, stage->shape, stage->rank);
  if (!tx_equals(inside, 1))
    return tx_equals(inside, 0) ? OUTSIDE : OTHER;
  return offset == at_row(graph, kernel, writer->offset, rows[side])       ? OWN
         : offset == at_row(graph, kernel, writer->offset, rows[1 - side]) ? PARTNER
                                                                           : OTHER;
}

static bool is_read_at(tx_graph *graph, const tx_kernel *kernel, const tx_placement *reader, tx_expr read,
                       tx_expr row) {
  const tx_stage *stage = reader->stage;
  for (int k = 0; stage->target && k < stage->rank; k++)
    if (tx_mentions(graph, stage->target[k], read))
      return true;
  tx_expr stand_in = tx_variable(graph, read->type),
          body = tx_substitute(graph, stage->body, &read, &stand_in, 1);
  return tx_mentions(graph, at_row(graph, kernel, tx_at_placement(graph, reader, body), row), stand_in);
}

bool tx_reads_within_pair(tx_graph *graph, const tx_kernel *kernel, const tx_placement *reader, tx_expr read,
                          const tx_placement *writer) {
  if (!kernel->partner_distance || !reader->per_row || !writer->per_row ||
      reader->stage->kind == TX_STAGE_REDUCE)
    return false;
  tx_expr rows[2];
  find_pair(graph, kernel, rows);
  for (int side = 0; side < 2; side++)
    if (find_kinship(graph, kernel, reader, read, writer, rows, side) == OTHER &&
        is_read_at(graph, kernel, reader, read, rows[side]))
      return false;
  return true;
}

static tx_expr value_of_partner(tx_graph *graph, const tx_kernel *kernel, tx_expr value) {
  tx_exprs from = {0}, to = {0};
  TX_PUSH(graph->context, from, kernel->row);
  TX_PUSH(graph->context, to, partner_row(graph, kernel));
  TX_EACH (sum, kernel->reductions) {
    tx_expr both[] = {sum->result, sum->partner};
    for (int k = 0; k < 2; k++) {
      TX_PUSH(graph->context, from, both[k]);
      TX_PUSH(graph->context, to, both[1 - k]);
    }
  }
  return tx_substitute(graph, value, from.items, to.items, from.count);
}

tx_expr tx_read_within_pair(tx_graph *graph, const tx_kernel *kernel, const tx_placement *reader,
                            tx_expr read, const tx_placement *writer, tx_expr value) {
  tx_expr rows[2], values[2];
  find_pair(graph, kernel, rows);
  for (int side = 0; side < 2; side++) {
    kinship kin = is_read_at(graph, kernel, reader, read, rows[side])
                      ? find_kinship(graph, kernel, reader, read, writer, rows, side)
                      : OTHER;
    values[side] = kin == OTHER     ? NULL
                   : kin == OWN     ? value
                   : kin == PARTNER ? value_of_partner(graph, kernel, value)
                                    : tx_zero(graph, value->type);
  }
  if (!values[0] || !values[1])
    return values[0] ? values[0] : values[1] ? values[1] : value;
  return tx_select(graph, tx_below(graph, side_of(graph, kernel), tx_integer(graph, 1)), values[0],
                   values[1]);
}
