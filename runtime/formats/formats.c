// Complaints and checks that every format needs.
#include "runtime/formats/formats.h"
#include "runtime/formats/json.h"
#include <jansson.h>

json_t *tx_file_parse_json(const tx_mapping *text, const char *what) {
  const char *problem;
  json_t *value = tx_json_parse(text->context, text->bytes, text->length, &problem);
  if (!value)
    TX_FILE_FAIL(text->context, text->path, "%s is not valid JSON: %s", what, problem);
  return value;
}

size_t tx_file_set_shape(tx_context *context, tx_file_tensor *tensor, tx_file_storage *storage,
                         const int64_t *shape, int rank) {
  // With a zero among them the other dimensions must still have a product, as strides are made of them.
  int64_t most_bytes = sizeof(double), elements = 1;
  for (int k = 0; k < rank; k++) {
    if (__builtin_mul_overflow(most_bytes, TX_MAX(shape[k], 1), &most_bytes))
      TX_FILE_FAIL(context, tensor->path, "a tensor's shape is impossibly large");
    elements *= shape[k];
  }
  if (rank > TX_MAX_RANK)
    storage->obstacle =
        tx_format(context, "has %d dimensions, and at most %d are supported", rank, TX_MAX_RANK);
  tensor->rank = TX_MIN(rank, TX_MAX_RANK);
  tensor->shape = shape;
  tensor->elements = (size_t)elements;
  tensor->storage = storage;
  return tensor->elements * (size_t)tx_type_bytes(tensor->type);
}
