#include "runtime/formats/json.h"
#include "base/work.h"
#include "frontend/text.h"
#include <errno.h>
#include <jansson.h>

static void release(void *value) { json_decref(value); }

json_t *tx_json_keep(tx_context *context, json_t *value) {
  if (!value)
    tx_fail_out_of_memory(context);
  tx_defer(context, release, value);
  return value;
}

json_t *tx_json_put(tx_context *context, json_t *object, const char *key, json_t *value) {
  if (json_object_set_new(object, key, value) != 0)
    tx_fail_out_of_memory(context);
  return value;
}

json_t *tx_json_add(tx_context *context, json_t *list, json_t *value) {
  if (json_array_append_new(list, value) != 0)
    tx_fail_out_of_memory(context);
  return value;
}

json_t *tx_json_parse(tx_context *context, const void *text, size_t length, const char **problem) {
  tx_source source = {"JSON", text, length};
  const char *invalid = tx_try_decode_text(context, &source);
  if (invalid) {
    int line = tx_span_line((tx_span){&source, (uint32_t)source.length, 0});
    *problem = tx_format(context, "line %d: %s; " TX_ENCODING_ADVICE, line, invalid);
    return NULL;
  }
  json_error_t error;
  errno = 0;
  json_t *value = json_loads(source.text, JSON_REJECT_DUPLICATES, &error);
  if (value)
    return tx_json_keep(context, value);
  tx_fail_if_out_of_memory(context);
  *problem = tx_format(context, "line %d: %s", error.line, tx_printable(context, error.text));
  return NULL;
}

const int64_t *tx_json_whole_numbers(tx_context *context, const json_t *list) {
  int64_t *numbers = TX_NEW_ARRAY(context, int64_t, json_array_size(list));
  for (size_t k = 0; k < json_array_size(list); k++) {
    const json_t *item = json_array_get(list, k);
    numbers[k] = json_integer_value(item);
    if (!json_is_integer(item) || numbers[k] < 0)
      return NULL;
  }
  return json_is_array(list) ? numbers : NULL;
}

// A callback that failed through the context would strand what Jansson holds meanwhile.
const char *tx_json_text(tx_context *context, const json_t *value, size_t flags) {
  size_t length = json_dumpb(value, NULL, 0, flags);
  char *text = tx_allocate(context, length + 1, 1);
  if (length == 0 || json_dumpb(value, text, length, flags) != length)
    tx_fail_out_of_memory(context);
  return text;
}
