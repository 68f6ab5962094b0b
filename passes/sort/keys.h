// Keys: unsigned integers that are in the order of the values that they stand for, and no wider than they
// must be.
#pragma once

#include "ir/graph.h"

typedef struct {
  tx_dtype type; // of the values
  int bits;      // of a key
  int64_t least; // of integers: the value whose key is 0
  int dropped;   // of floats: the low bits that no value has set, since it comes from a narrow type
} tx_key_format;

// The bits that hold any number up to this one.
static inline int tx_bits_for(uint64_t most) { return most ? 64 - __builtin_clzll(most) : 0; }
static inline tx_dtype tx_word_type(int bits) { return bits <= 32 ? TX_U32 : TX_U64; }
static inline tx_expr tx_word(tx_graph *graph, tx_dtype type, uint64_t bits) {
  return tx_constant(graph, type, (tx_scalar){.integer = (int64_t)bits});
}
static inline uint64_t tx_low_bits(int count) { return count ? UINT64_MAX >> (64 - count) : 0; }

// For any value of a type.
tx_key_format tx_whole_format(tx_dtype type);
// For the values of a sort's body, where the stages that it reads are stored as their types say. `ranges` are
// those of integers, by stage id.
tx_key_format tx_format_of(tx_graph *graph, const tx_stage *sort, const tx_interval *ranges);

// Equal values have equal keys, and so do all NaNs, whose key is the highest.
tx_expr tx_key_of_value(tx_graph *graph, tx_key_format format, tx_expr value);

// A key that keeps the sign of a zero, so that the value can be had back. Zeros have a band of keys to
// themselves, in the room that NaNs leave. Their order is by `place`, an i64 below tx_zero_places, and then
// by sign.
tx_expr tx_exact_key(tx_graph *graph, tx_key_format format, tx_expr value, tx_expr place);
tx_expr tx_value_of_exact_key(tx_graph *graph, tx_key_format format, tx_expr key);
int64_t tx_zero_places(tx_key_format format);
// That of +0 at place 0. It is even, and the next is that of -0.
uint64_t tx_key_of_zero(tx_key_format format);
