// Jansson's text in and out, safe against a lack of memory, which is TX_ERROR_MEMORY.
#pragma once

#include "base/context.h"

// An object or an array, which lasts as long as the context; or NULL and the problem, if it is no such JSON.
struct json_t *tx_json_parse(tx_context *context, const void *text, size_t length, const char **problem);

// `flags` are Jansson's.
const char *tx_json_text(tx_context *context, const struct json_t *value, size_t flags);
