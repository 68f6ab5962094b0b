#include "cli/table.h"
#include "base/diagnostic.h"
#include <string.h>

enum { GAP = 2 };

void tx_table_add(tx_table *table, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *rest = tx_format_list(table->context, format, arguments);
  va_end(arguments);
  for (const char *cell; (cell = strsep(&rest, "\t"));)
    TX_PUSH(table->context, table->cells, cell);
}

// Names may have letters of several bytes.
static int width_of(const char *text) { return tx_count_characters(text, text + strlen(text)); }

void tx_table_print(tx_writer *out, const tx_table *table) {
  int columns = (int)strlen(table->alignment), *widths = TX_NEW_ARRAY(table->context, int, columns);
  for (int k = 0; k < table->cells.count; k++)
    widths[k % columns] = TX_MAX(widths[k % columns], width_of(table->cells.items[k]));
  for (int k = 0; k < table->cells.count; k++) {
    const char *cell = table->cells.items[k];
    int column = k % columns, padding = widths[column] - width_of(cell);
    int before = table->alignment[column] == '>' ? padding : 0;
    tx_write(out, "%*s%s%*s", before, "", cell, padding - before + GAP, "");
    if (column == columns - 1)
      tx_end_line(out);
  }
}
