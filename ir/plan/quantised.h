// Quantised operands of products. Weights that are decoded are **levels** of 4 or 8 bits, and a few
// **coefficients** for each group along K, such as a scale and a zero point. Both are shuffled at load, so
// that each thread finds in one vector just what it hands to the tensor cores.
#pragma once

#include "ir/graph.h"

enum {
  TX_MOST_COEFFICIENTS = 4,
  TX_SHUFFLED_ROWS = 64,  // that lie together: one instruction's
  TX_SHUFFLED_DEPTH = 64, // to a multiple of which K is padded
  TX_SMALLEST_GROUP = 16, // one instruction's K
  TX_LARGEST_GROUP = 128  // a longer one repeats its coefficients
};

typedef struct tx_decoding {
  int bits, group, coefficients;
  // Its value is `(level + magic + offset) * scale + bias`, in which the sum is exact in 16 bits, so that an
  // instruction decodes two. The coefficients are the scale, the offset and the bias, without those that it
  // lacks.
  bool is_affine, has_offset, has_bias;
  int offset;      // if that is no coefficient
  bool must_round; // the program converts the value, so the scale cannot be left for the sum
} tx_decoding;

// The float in whose last bits a level counts as itself.
static inline int tx_magic_number(tx_dtype type) { return type == TX_F16 ? 1024 : 128; }

// An element of a stack of matrices.
typedef struct {
  tx_expr matrix, row, deep;
} tx_place;

// Both shuffled tensors have the dimensions: matrix, block of rows, line, and place in a line of 128 bytes.
// These give the element whose level, or whose coefficient `number`, is at such subscripts. A byte of 4-bit
// levels has another above that one, eight rows further down.
tx_place tx_place_of_level(tx_graph *graph, const tx_decoding *decoding, const tx_expr *subscripts);
tx_place tx_place_of_coefficient(tx_graph *graph, const tx_decoding *decoding, const tx_expr *subscripts,
                                 tx_expr *number);
// And the reverse.
tx_expr tx_level_at(tx_graph *graph, const tx_decoding *decoding, tx_stage *levels, tx_place place);
tx_expr tx_coefficient_at(tx_graph *graph, const tx_decoding *decoding, tx_stage *coefficients,
                          tx_place place, int number);

// The lines that a block of rows has for so much of K.
static inline int64_t tx_count_level_lines(const tx_decoding *decoding, int64_t depth) {
  return depth * decoding->bits / 16;
}
static inline int64_t tx_count_coefficient_lines(const tx_decoding *decoding, tx_dtype type, int64_t depth) {
  return tx_divide_up(depth, decoding->group) * decoding->coefficients * tx_type_bytes(type) / 2;
}

// An operand as a kernel decodes it.
typedef struct {
  const tx_decoding *decoding;
  tx_stage *levels, *coefficients; // the second may be NULL
  tx_expr level, variables[TX_MOST_COEFFICIENTS];
  tx_expr value; // in terms of those variables
  tx_expr read;  // of a stand-in for the matrices, in row-major order and padded as the levels are
} tx_decoded;

// NULL unless this factor of a product's term is as passes/gemm/decode.c makes it.
const tx_decoded *tx_as_decoded(tx_graph *graph, const tx_stage *product, tx_expr factor);
// Whether one main loop can take both, if their values are the same too.
bool tx_are_stored_alike(const tx_decoded *a, const tx_decoded *b);

// ---- Scales for blocks of both operands, which multiply the product of each tile of K

enum { TX_FEWEST_SCALED_COLUMNS = 64 };

typedef struct {
  tx_expr by_row, by_column; // the two factors; both NULL if there are no scales
  int columns;               // that share one
} tx_block_scales;

// Sorts the factors of a scale by whether they have any of the `rows`. False unless they suit tiles so deep.
bool tx_split_block_scale(tx_graph *graph, tx_expr scale, tx_exprs rows, tx_expr column, tx_expr deep,
                          int depth, tx_block_scales *scales);

// Whether a value is the same throughout each aligned run of so many values of an index.
bool tx_is_constant_in_runs(tx_graph *graph, tx_expr value, tx_expr index, int64_t run);
