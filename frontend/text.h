// Text files, characters and literals.
#pragma once

#include "base/diagnostic.h"

enum { TX_LONGEST_SOURCE = 16 << 20 };

#define TX_ENCODING_ADVICE "save the file as UTF-8"

// Reads the bytes at `file->path`, up to one more than TX_LONGEST_SOURCE. Gives NULL, or why it could not.
const char *tx_read_plain_file(tx_context *context, tx_source *file);

// Replaces the source's bytes, which are UTF-8 or what their byte-order mark names, with a copy that is as
// tx_source describes. Gives NULL, or else what is wrong at the place where that copy ends.
const char *tx_try_decode_text(tx_context *context, tx_source *source);
// Fails at that place instead.
const tx_source *tx_decode_text(tx_context *context, const char *path, const char *text, size_t length);

// For a path that goes into JSON: each byte that is not part of a character becomes U+FFFD.
const char *tx_as_utf8(tx_context *context, const char *bytes);

// Fails, naming the first character of the span that cannot be in a name, if there is one.
void tx_check_letters(tx_context *context, tx_span span);

// Reads `3`, `1_000` or `0xff`. False if the text is no such number, or needs more than 64 bits.
bool tx_read_integer(const char *text, uint64_t *value);

// Reads a float that the lexer has matched.
double tx_read_real(tx_context *context, const char *text);
