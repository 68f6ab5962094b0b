// Jansson's text in and out. A lack of memory is TX_ERROR_MEMORY.
#pragma once

#include "base/context.h"

// Each hands a new value to its owner, and returns it: to the context, an object or an array. NULL means that
// memory ran out.
struct json_t *tx_json_keep(tx_context *context, struct json_t *value);
struct json_t *tx_json_put(tx_context *context, struct json_t *object, const char *key, struct json_t *value);
struct json_t *tx_json_add(tx_context *context, struct json_t *list, struct json_t *value);

// An object or an array, which lasts as long as the context; or NULL and the problem, if it is no such JSON.
struct json_t *tx_json_parse(tx_context *context, const void *text, size_t length, const char **problem);

// NULL unless it is a list of integers that are not negative.
const int64_t *tx_json_whole_numbers(tx_context *context, const struct json_t *list);

// `flags` are Jansson's.
const char *tx_json_text(tx_context *context, const struct json_t *value, size_t flags);
