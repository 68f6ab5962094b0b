// Figures that both forms of the report show.
#include "cli/report.h"
#include <stdlib.h>
#include <string.h>

tx_speed tx_speed_of(const tx_profile *profile, tx_kernel_work work, double microseconds) {
  double seconds = microseconds * 1e-6;
  if (seconds <= 0)
    return (tx_speed){0};
  return (tx_speed){microseconds, work.bytes / seconds * 1e-9, work.flops / seconds * 1e-12,
                    fmax(work.bytes / profile->gpu.peak_bytes_per_second, work.arithmetic_seconds) / seconds};
}

static void add_work(tx_kernel_work *sum, tx_kernel_work part) {
  sum->bytes += part.bytes;
  sum->flops += part.flops;
  sum->arithmetic_seconds += part.arithmetic_seconds;
  sum->microseconds += part.microseconds;
}

tx_kernel_work tx_whole_work(const tx_profile *profile) {
  tx_kernel_work whole = {0};
  TX_EACH (kernel, profile->kernels)
    add_work(&whole, kernel->work);
  return whole;
}

static tx_line_cost *line_of(tx_context *context, tx_line_costs *lines, tx_span span) {
  int number = span.source ? tx_span_line(span) : 0;
  TX_EACH (line, *lines)
    if (line->span.source == span.source && line->number == number)
      return line;
  const char *text = span.source ? tx_span_line_text(context, span) : "";
  TX_PUSH(context, *lines, (tx_line_cost){span, number, .text = text + strspn(text, " ")});
  return &lines->items[lines->count - 1];
}

static int costliest_first(const void *first, const void *second) {
  const tx_line_cost *a = first, *b = second;
  if (a->work.microseconds != b->work.microseconds)
    return a->work.microseconds > b->work.microseconds ? -1 : 1;
  return a->kernels.items[0] - b->kernels.items[0];
}

tx_line_costs tx_report_lines(tx_context *context, const tx_profile *profile) {
  tx_line_costs lines = {0};
  double total = tx_whole_work(profile).microseconds;
  for (int k = 0; k < profile->kernels.count; k++) {
    tx_line_cost *line = line_of(context, &lines, profile->kernels.items[k].span);
    TX_PUSH(context, line->kernels, k);
    add_work(&line->work, profile->kernels.items[k].work);
    line->share = total > 0 ? line->work.microseconds / total : 0;
  }
  if (lines.count > 0)
    qsort(lines.items, (size_t)lines.count, sizeof *lines.items, costliest_first);
  return lines;
}

const char *tx_verdict_name(tx_trial_verdict verdict) {
  static const char *const names[] = {[TX_TRIAL_TIMED] = "timed",
                                      [TX_TRIAL_FAILED] = "failed",
                                      [TX_TRIAL_DISAGREED] = "disagreed",
                                      [TX_TRIAL_SKIPPED] = "skipped"};
  return names[verdict];
}
