// Text in aligned columns.
#pragma once

#include "base/vector.h"
#include "base/writer.h"

// Start one as `{.context = context, .alignment = "<<>"}`, with a mark for each column, and add cells row by
// row.
typedef struct {
  tx_context *context;
  const char *alignment;
  TX_VECTOR(const char *) cells;
} tx_table;

// Tabs in the text separate cells.
void tx_table_add(tx_table *table, const char *format, ...) TX_PRINTF(2);
void tx_table_print(tx_writer *out, const tx_table *table);
