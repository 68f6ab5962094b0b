#include "ir/evaluate/sort.h"
#include "base/machine.h"
#include <stdlib.h>

typedef struct {
  tx_scalar key;
  int64_t position;
} sorted_item;

typedef int item_order(const void *first, const void *second);

typedef struct {
  const tx_stage *sort;
  const tx_host_tensor *storage;
  item_order *order;
  sorted_item *lines[TX_MAX_WORKERS];
} line_sorter;

static int or_by_position(int order, const sorted_item *a, const sorted_item *b) {
  return order ? order : (a->position > b->position) - (a->position < b->position);
}

static int by_real(const void *first, const void *second) {
  const sorted_item *a = first, *b = second;
  double x = a->key.real, y = b->key.real;
  return or_by_position(isnan(x) || isnan(y) ? !isnan(y) - !isnan(x) : (x > y) - (x < y), a, b);
}

static int by_signed(const void *first, const void *second) {
  const sorted_item *a = first, *b = second;
  return or_by_position((a->key.integer > b->key.integer) - (a->key.integer < b->key.integer), a, b);
}

static int by_unsigned(const void *first, const void *second) {
  const sorted_item *a = first, *b = second;
  uint64_t x = (uint64_t)a->key.integer, y = (uint64_t)b->key.integer;
  return or_by_position((x > y) - (x < y), a, b);
}

tx_dtype tx_unsorted_type(const tx_stage *sort, const tx_host_tensor *storage) {
  return tx_is_float(sort->body->type) ? TX_F64 : storage->type;
}

static void sort_lines(void *state, int worker, int64_t begin, int64_t end) {
  const line_sorter *sorter = state;
  const tx_host_tensor *storage = sorter->storage;
  int64_t length = storage->shape[sorter->sort->axis], stride = storage->strides[sorter->sort->axis];
  tx_dtype key_type = tx_unsorted_type(sorter->sort, storage);
  bool wants_positions = tx_finds_position(sorter->sort->combine);
  sorted_item *items = sorter->lines[worker];
  for (int64_t line = begin; line < end; line++) {
    int64_t first = line / stride * stride * length + line % stride;
    for (int64_t k = 0; k < length; k++)
      items[k] = (sorted_item){tx_load_scalar(key_type, storage->data, (size_t)(first + k * stride)), k};
    qsort(items, (size_t)length, sizeof *items, sorter->order);
    for (int64_t k = 0; k < length; k++)
      tx_store_scalar(storage->type, storage->data, (size_t)(first + k * stride),
                      wants_positions ? (tx_scalar){.integer = items[k].position} : items[k].key);
  }
}

void tx_sort_in_place(tx_context *context, const tx_stage *sort, const tx_host_tensor *storage, int workers) {
  if (storage->elements == 0)
    return;
  tx_dtype type = sort->body->type;
  line_sorter sorter = {sort, storage,
                        .order = tx_is_float(type) ? by_real
                                 : type == TX_U64  ? by_unsigned
                                                   : by_signed};
  int64_t length = storage->shape[sort->axis], lines = (int64_t)storage->elements / length;
  workers = (int)TX_MIN(workers, lines);
  for (int worker = 0; worker < workers; worker++)
    sorter.lines[worker] = TX_NEW_ARRAY(context, sorted_item, length);
  tx_parallel_for(sort_lines, &sorter, lines, workers);
}
