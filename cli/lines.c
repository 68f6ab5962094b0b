// A run's kernels by the line of source that they come from, so that thirty layers read like one.
#include "cli/report.h"
#include <stdlib.h>
#include <string.h>

static tx_line_cost *line_of(tx_context *context, tx_line_costs *lines, tx_span span) {
  int number = span.source ? tx_span_line(span) : 0;
  TX_EACH (line, *lines)
    if (line->span.source == span.source && line->number == number)
      return line;
  TX_PUSH(context, *lines, (tx_line_cost){.span = span, .number = number});
  return &lines->items[lines->count - 1];
}

static int costliest_first(const void *first, const void *second) {
  const tx_line_cost *a = first, *b = second;
  if (a->speed.microseconds != b->speed.microseconds)
    return a->speed.microseconds > b->speed.microseconds ? -1 : 1;
  return a->kernels.items[0] - b->kernels.items[0];
}

tx_line_costs tx_report_lines(tx_context *context, const tx_report *report) {
  tx_line_costs lines = {0};
  double total = 0;
  for (int k = 0; k < tx_report_kernel_count(report); k++) {
    tx_line_cost *line = line_of(context, &lines, report->prepared.plan->kernels.items[k]->span);
    TX_PUSH(context, line->kernels, k);
    total += report->timings->kernel_us[k];
  }
  TX_EACH (line, lines) {
    line->speed = tx_joint_speed(report, line->kernels.items, line->kernels.count);
    line->share = total > 0 ? line->speed.microseconds / total : 0;
    const char *text = line->span.source ? tx_span_line_text(context, line->span) : "";
    line->text = text + strspn(text, " ");
  }
  if (lines.count > 0)
    qsort(lines.items, (size_t)lines.count, sizeof *lines.items, costliest_first);
  return lines;
}
