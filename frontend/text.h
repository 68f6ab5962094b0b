// Characters and literals.
#pragma once

#include "base/diagnostic.h"

enum { TX_LONGEST_SOURCE = 16 << 20 };

// A copy of the text with no byte-order mark, with '\n' for every line ending, and with UTF-16 made UTF-8.
// Other bytes are kept as they are.
tx_source tx_decode_text(tx_context *context, const char *path, const char *text, size_t length);
// The same for a program, all of which must then be UTF-8.
const tx_source *tx_source_new(tx_context *context, const char *path, const char *text, size_t length);

// For a path that goes into JSON: each byte that is not part of a character becomes U+FFFD.
const char *tx_as_utf8(tx_context *context, const char *bytes);

// Fails, naming the first character of the span that cannot be in a name, if there is one.
void tx_check_letters(tx_context *context, tx_span span);

// Reads `3`, `1_000` or `0xff`. False if the text is no such number, or needs more than 64 bits.
bool tx_read_integer(const char *text, uint64_t *value);

// Reads a float that the lexer has matched, whatever the locale is.
double tx_read_real(tx_context *context, const char *text);
