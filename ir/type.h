// Element types, and single values of them.
#pragma once

#include "base/context.h"

enum { TX_TYPE_COUNT = TX_F64 + 1 };

// Floats of every type are held in `real`. Integers are sign- or zero-extended into `integer`; a u64 keeps
// its bits, and a bool is 0 or 1.
typedef union {
  int64_t integer;
  double real;
} tx_scalar;

const char *tx_type_name(tx_dtype type);
bool tx_type_named(const char *name, tx_dtype *type);
int tx_type_bytes(tx_dtype type);

static inline bool tx_is_float(tx_dtype type) { return type >= TX_F8E4M3; }
static inline bool tx_is_narrow_float(tx_dtype type) { return type >= TX_F8E4M3 && type <= TX_BF16; }
static inline bool tx_is_half(tx_dtype type) { return type == TX_F16 || type == TX_BF16; }
static inline bool tx_is_signed(tx_dtype type) { return type >= TX_I8 && type <= TX_I64; }
static inline bool tx_is_unsigned(tx_dtype type) { return type >= TX_U8 && type <= TX_U64; }

// The type that arithmetic on `type` is done in.
static inline tx_dtype tx_compute_type(tx_dtype type) { return tx_is_narrow_float(type) ? TX_F32 : type; }

// Keeps the low bits of an integer, as its type holds them.
static inline int64_t tx_wrap(tx_dtype type, int64_t value) {
  switch (type) {
  case TX_BOOL: return value & 1;
  case TX_I8: return ((value & 0xff) ^ 0x80) - 0x80;
  case TX_I16: return (int16_t)value;
  case TX_I32: return (int32_t)value;
  case TX_U8: return (uint8_t)value;
  case TX_U16: return (uint16_t)value;
  case TX_U32: return (uint32_t)value;
  default: return value;
  }
}

// The ends of a type's order: infinities for floats.
tx_scalar tx_type_lowest(tx_dtype type);
tx_scalar tx_type_highest(tx_dtype type);

// To nearest even; 8-bit floats saturate.
double tx_round_to(tx_dtype type, double value);

// The language's conversion: floats round, or go toward zero and saturate; integers wrap; bool is `!= 0`.
tx_scalar tx_convert_scalar(tx_scalar value, tx_dtype from, tx_dtype to);

// The value of type `to` that has the same bits. The types have one width.
tx_scalar tx_reinterpret_scalar(tx_scalar value, tx_dtype from, tx_dtype to);

// Element `at` of a tensor in memory, which need not be aligned. Storing a float rounds it.
tx_scalar tx_load_scalar(tx_dtype type, const void *data, size_t at);
void tx_store_scalar(tx_dtype type, void *data, size_t at, tx_scalar value);

// As a program would write it, in the fewest digits that read back as the value.
const char *tx_literal_text(tx_context *context, tx_dtype type, tx_scalar value);
