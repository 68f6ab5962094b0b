// Growing arrays in a context's memory. All zeros is an empty vector.
#pragma once

#include "base/context.h"

#define TX_VECTOR(type)  \
  struct {               \
    type *items;         \
    int count, capacity; \
  }

// `value` must not itself push onto the same vector.
#define TX_PUSH(context, vector, ...)                                                                     \
  ((vector).items =                                                                                       \
       tx_make_room(context, (vector).items, (vector).count, &(vector).capacity, sizeof *(vector).items), \
   (vector).items[(vector).count] = (__VA_ARGS__), (void)(vector).count++)

// Gives a copied vector items of its own.
#define TX_UNSHARE(context, vector)                                                                        \
  ((vector).items = tx_duplicate(context, (vector).items, (size_t)(vector).count, sizeof *(vector).items), \
   (void)((vector).capacity = (vector).count))

// Declares `item` as a pointer to each element in turn. The loop must not push onto the vector.
#define TX_EACH(item, vector)                                                                                \
  for (__typeof__((vector).items + 0) item = (vector).items; item && item < (vector).items + (vector).count; \
       item++)

void *tx_make_room(tx_context *context, void *items, int count, int *capacity, size_t size)
    __attribute__((returns_nonnull));
