// Loops over the lanes of a strip, one for each operation and type, in a shape that compilers vectorise.
// An output may be the same array as an operand.
#pragma once

#include "ir/op.h"

// `operands` are as many as the operation takes, and of `type`.
void tx_lanes_apply(tx_op op, tx_dtype type, const tx_scalar *const *operands, tx_scalar *out, int count);
void tx_lanes_select(const tx_scalar *const *operands, tx_scalar *out, int count);
void tx_lanes_convert(tx_dtype from, tx_dtype to, const tx_scalar *values, tx_scalar *out, int count);

// first, first + slope, and so on. With no slope, `first` may be a float.
void tx_lanes_ramp(tx_scalar first, int64_t slope, tx_scalar *out, int count);

// These move elements first, first + stride, and so on, of memory that need not be aligned.
void tx_lanes_load(tx_dtype type, const void *data, int64_t first, int64_t stride, tx_scalar *out, int count);
void tx_lanes_store(tx_dtype type, void *data, int64_t first, int64_t stride, const tx_scalar *values,
                    int count);

// Replaces each offset by the element there, or by zero if it is negative.
void tx_lanes_gather(tx_dtype type, const void *data, tx_scalar *lanes, int count);
