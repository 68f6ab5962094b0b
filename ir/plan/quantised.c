// A thread of the warpgroup has two rows, eight apart, and in each slice of 16 along K two pairs of
// neighbours, eight apart. Its levels come in vectors of 16 bytes, slice by slice, and the 128 threads'
// vectors lie side by side. Those of 4 bits have a pair in the same place of a word's two halves, so that one
// mask takes both.
#include "ir/plan/quantised.h"
#include "ir/analysis/factors.h"
#include "ir/domain.h"

enum { LINE_BYTES = 128, VECTOR_BYTES = 16, THREADS = 128, SLICE = 16, WIDEST_TILE = 256 };

static tx_expr digit(tx_graph *graph, tx_expr number, int64_t unit, int64_t base) {
  return tx_remainder(graph, tx_quotient(graph, number, unit), base);
}

static tx_expr append_digit(tx_graph *graph, tx_expr number, int64_t base, tx_expr last) {
  return tx_add(graph, tx_times(graph, number, base), last);
}

// The threads' pairs of rows are numbered through a block's four warps.
static tx_expr pair_of_row(tx_graph *graph, tx_expr row) {
  return append_digit(graph, digit(graph, row, 16, 4), 8, digit(graph, row, 1, 8));
}

static tx_expr row_of_pair(tx_graph *graph, tx_expr block, tx_expr pair, tx_expr half) {
  tx_expr warp = append_digit(graph, block, 4, tx_quotient(graph, pair, 8));
  return append_digit(graph, append_digit(graph, warp, 2, half), 8, tx_remainder(graph, pair, 8));
}

static tx_expr read_at(tx_graph *graph, tx_stage *stage, tx_place place, tx_expr offset) {
  int64_t width = stage->shape[3]->value.integer;
  return tx_read(graph, stage,
                 (tx_expr[]){place.matrix, tx_quotient(graph, place.row, TX_SHUFFLED_ROWS),
                             tx_quotient(graph, offset, width), tx_remainder(graph, offset, width)});
}

tx_place tx_place_of_level(tx_graph *graph, const tx_decoding *decoding, const tx_expr *subscripts) {
  int bytes = decoding->bits, slices = VECTOR_BYTES / bytes; // a slice has eight levels
  tx_expr offset = append_digit(graph, subscripts[2], LINE_BYTES, subscripts[3]),
          thread = digit(graph, offset, VECTOR_BYTES, THREADS),
          slice = append_digit(graph, tx_quotient(graph, offset, (int64_t)VECTOR_BYTES * THREADS), slices,
                               digit(graph, offset, bytes, slices));
  tx_expr half = bytes == 4 ? tx_integer(graph, 0) : digit(graph, offset, 2, 2),
          side = digit(graph, offset, bytes == 4 ? 1 : 4, 2),
          odd = digit(graph, offset, bytes == 4 ? 2 : 1, 2),
          pair = append_digit(graph, append_digit(graph, slice, 2, side), 4, tx_remainder(graph, thread, 4));
  return (tx_place){subscripts[0], row_of_pair(graph, subscripts[1], tx_quotient(graph, thread, 4), half),
                    append_digit(graph, pair, 2, odd)};
}

tx_expr tx_level_at(tx_graph *graph, const tx_decoding *decoding, tx_stage *levels, tx_place place) {
  int bytes = decoding->bits, slices = VECTOR_BYTES / bytes;
  tx_expr thread = append_digit(graph, pair_of_row(graph, place.row), 4, digit(graph, place.deep, 2, 4)),
          vector =
              append_digit(graph, tx_quotient(graph, place.deep, (int64_t)SLICE * slices), THREADS, thread),
          slice = append_digit(graph, vector, slices, digit(graph, place.deep, SLICE, slices));
  tx_expr half = digit(graph, place.row, 8, 2), side = digit(graph, place.deep, 8, 2),
          odd = digit(graph, place.deep, 1, 2),
          byte = bytes == 4 ? append_digit(graph, odd, 2, side)
                            : append_digit(graph, append_digit(graph, side, 2, half), 2, odd),
          read = read_at(graph, levels, place, append_digit(graph, slice, bytes, byte));
  if (decoding->bits == 8)
    return read;
  tx_expr shifted =
      tx_binary(graph, TX_OP_SHIFT_RIGHT, read, tx_convert(graph, tx_times(graph, half, 4), TX_U8));
  return tx_and(graph, shifted, tx_constant(graph, TX_U8, (tx_scalar){.integer = 15}));
}

tx_place tx_place_of_coefficient(tx_graph *graph, const tx_decoding *decoding, const tx_expr *subscripts,
                                 tx_expr *number) {
  tx_expr offset = tx_position(graph, subscripts + 2, 2),
          group = tx_quotient(graph, offset, (int64_t)TX_SHUFFLED_ROWS * decoding->coefficients);
  *number = digit(graph, offset, TX_SHUFFLED_ROWS, decoding->coefficients);
  return (tx_place){subscripts[0],
                    row_of_pair(graph, subscripts[1], digit(graph, offset, 2, TX_SHUFFLED_ROWS / 2),
                                digit(graph, offset, 1, 2)),
                    tx_times(graph, group, decoding->group)};
}

tx_expr tx_coefficient_at(tx_graph *graph, const tx_decoding *decoding, tx_stage *coefficients,
                          tx_place place, int number) {
  tx_expr run = append_digit(graph, tx_quotient(graph, place.deep, decoding->group), decoding->coefficients,
                             tx_integer(graph, number)),
          pair = append_digit(graph, run, TX_SHUFFLED_ROWS / 2, pair_of_row(graph, place.row));
  return read_at(graph, coefficients, place, append_digit(graph, pair, 2, digit(graph, place.row, 8, 2)));
}

// ---- Finding them in a product

static tx_expr read_stand_in(tx_graph *graph, const tx_stage *product, tx_stage *levels, tx_place place) {
  const tx_expr *stored = levels->shape;
  int64_t depth = stored[2]->value.integer * SLICE / product->decoding->bits;
  tx_expr shape[] = {stored[0], tx_times(graph, stored[1], TX_SHUFFLED_ROWS), tx_integer(graph, depth)};
  tx_stage *matrices = TX_NEW(graph->context, tx_stage);
  *matrices = (tx_stage){.id = levels->id,
                         .type = product->operand_type,
                         .rank = TX_COUNT(shape),
                         .shape = tx_duplicate(graph->context, shape, TX_COUNT(shape), sizeof(tx_expr))};
  return tx_read(graph, matrices, (tx_expr[]){place.matrix, place.row, place.deep});
}

static tx_expr name_part(tx_graph *graph, tx_decoded *decoded, tx_expr part) {
  tx_expr variable = tx_variable(graph, part->type);
  decoded->value = tx_substitute(graph, decoded->value, &part, &variable, 1);
  return variable;
}

static tx_expr find_shuffled_read(tx_graph *graph, tx_expr value, bool of_bytes) {
  tx_exprs reads = tx_find_nodes(graph, value, TX_OP_READ);
  TX_EACH (read, reads)
    if ((*read)->stage->is_shuffled && (tx_type_bytes((*read)->stage->type) == 1) == of_bytes)
      return *read;
  return NULL;
}

const tx_decoded *tx_as_decoded(tx_graph *graph, const tx_stage *product, tx_expr factor) {
  const tx_decoding *decoding = product->decoding;
  tx_expr levels = decoding ? find_shuffled_read(graph, factor, true) : NULL;
  unsigned rows = levels ? levels->operands[2]->indices & tx_output_indices(product) : 0;
  if (!levels || __builtin_popcount(rows) != 1)
    return NULL;
  tx_expr coefficients = find_shuffled_read(graph, factor, false);
  tx_place place = {levels->operands[0], product->domain[__builtin_ctz(rows)],
                    tx_position(graph, product->domain + product->rank, product->depth - product->rank)};
  tx_decoded found = {decoding, levels->stage, coefficients ? coefficients->stage : NULL,
                      .value = factor->operands[0],
                      .read = read_stand_in(graph, product, levels->stage, place)};
  found.level = name_part(graph, &found, tx_level_at(graph, decoding, found.levels, place));
  for (int k = 0; coefficients && k < decoding->coefficients; k++)
    found.variables[k] =
        name_part(graph, &found, tx_coefficient_at(graph, decoding, found.coefficients, place, k));
  bool is_whole =
      !find_shuffled_read(graph, found.value, true) && !find_shuffled_read(graph, found.value, false);
  return is_whole ? tx_duplicate(graph->context, &found, 1, sizeof found) : NULL;
}

bool tx_are_stored_alike(const tx_decoded *a, const tx_decoded *b) {
  const tx_decoding *first = a->decoding, *second = b->decoding;
  return first->bits == second->bits && first->group == second->group &&
         first->coefficients == second->coefficients && first->is_affine == second->is_affine &&
         first->must_round == second->must_round && a->levels->type == b->levels->type &&
         (!a->coefficients || a->coefficients->type == b->coefficients->type);
}

// ---- Scales for blocks

static bool is_product_or_quotient(void *state, tx_expr node) {
  (void)state;
  return node->op == TX_OP_MULTIPLY || node->op == TX_OP_DIVIDE || node->op == TX_OP_FAST_DIVIDE;
}

bool tx_split_block_scale(tx_graph *graph, tx_expr scale, tx_exprs rows, tx_expr column, tx_expr deep,
                          int depth, tx_block_scales *scales) {
  tx_expr sides[2] = {0};
  tx_factors factors = tx_list_factors(graph, scale, is_product_or_quotient, NULL);
  TX_EACH (factor, factors) {
    tx_expr *side = &sides[!tx_mentions_any(graph, factor->value, rows)];
    *side = tx_apply_factor(graph, *side, *factor);
  }
  tx_expr one = tx_real(graph, TX_F32, 1);
  *scales = (tx_block_scales){sides[0] ? sides[0] : one, sides[1] ? sides[1] : one, .columns = WIDEST_TILE};
  while (scales->columns >= TX_FEWEST_SCALED_COLUMNS &&
         !tx_is_constant_in_runs(graph, scales->by_column, column, scales->columns))
    scales->columns /= 2;
  return scales->columns >= TX_FEWEST_SCALED_COLUMNS && !tx_mentions(graph, scales->by_row, column) &&
         tx_is_constant_in_runs(graph, scale, deep, depth);
}

bool tx_is_constant_in_runs(tx_graph *graph, tx_expr value, tx_expr index, int64_t run) {
  int64_t runs = tx_divide_up(tx_extent(index)->range.high, run);
  tx_expr within = tx_fresh_index(graph, tx_integer(graph, run)),
          whole = append_digit(graph, tx_fresh_index(graph, tx_integer(graph, runs)), run, within);
  return !tx_mentions(graph, tx_substitute(graph, value, &index, &whole, 1), within);
}
