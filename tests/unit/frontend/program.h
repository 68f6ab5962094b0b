// Takes a program's text through the front end, in `test_context`.
#pragma once

#include "frontend/frontend.h"
#include "tests/support/context.h"

typedef struct {
  tx_status status;
  const char *message; // if it failed
  tx_graph *graph;     // verified, if it did not
} front_outcome;

// The program is called `p.tx`. `bindings` may be NULL.
front_outcome front_try(const char *text, const tx_bindings *bindings);

// Fail the test unless the program lowers, or fails with this status and with `part` in its message.
tx_graph *front_lower(const char *text, const tx_bindings *bindings);
void front_expect_error(const char *text, const tx_bindings *bindings, tx_status status, const char *part);

const char *front_read_file(const char *path);

// `before`, then `open` so many times, `middle`, and `close` as many.
const char *front_repeat(const char *before, const char *open, const char *middle, const char *close,
                         int count);
