// Elements to and from f64, with the results of ir/type.h at the speed that whole tensors need, and from
// text. Tensor memory need not be aligned.
#pragma once

#include "runtime/formats/files.h"

// Threads share out a tensor in pieces of at most TX_RUN elements, whose reals stay in the first cache. A
// tensor always has the same TX_SHARES shares, each done in order by one thread, so sums kept by share do not
// depend on the machine.
enum { TX_RUN = 1024, TX_SHARES = 256 };
typedef void tx_piece_work(void *state, int share, size_t first, size_t count);
void tx_for_pieces(size_t elements, tx_piece_work *work, void *state);

// A piece of any type.
void tx_load_reals(const tx_tensor *tensor, size_t first, size_t count, double *reals);
// To a float type.
void tx_store_reals(tx_dtype type, void *data, size_t count, const double *reals);

// Between float types. Returns how many finite values were too large for the new one.
size_t tx_convert_floats(tx_dtype to_type, void *to, tx_dtype from_type, const void *from, size_t count);

// A float type takes any number, though it may be TOO_LARGE, or whole and yet ROUNDED. For an integer type,
// all that it does not hold exactly is UNFIT.
typedef enum {
  TX_NUMBER_FITS,
  TX_NUMBER_TOO_LARGE,
  TX_NUMBER_ROUNDED,
  TX_NUMBER_UNFIT,
  TX_NO_NUMBER
} tx_number_fit;

// Reads what strtod does, `true` and `false`. TX_NO_NUMBER leaves the value as it was.
tx_number_fit tx_parse_number(const char *text, tx_dtype type, tx_scalar *value);
