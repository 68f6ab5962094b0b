#include "runtime/host.h"
#include "base/diagnostic.h"
#include <stdlib.h>

bool tx_host_open(tx_host *host) {
  *host = (tx_host){.forced_schedule = -1,
                    .misaligns = secure_getenv("TX_MISALIGN") != NULL,
                    .neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0),
                    .profiler = tx_profiler_attach()};
  return host->neutral != (locale_t)0;
}

void tx_host_close(tx_host *host) {
  tx_context_release(&host->lasting);
  freelocale(host->neutral);
}

void tx_host_enter(tx_host *host, tx_context *context) {
  host->context = context;
  host->callers = uselocale(host->neutral);
}

void tx_host_leave(tx_host *host) {
  tx_charge(host, NULL);
  while (host->profiler.open > 0) // a failure unwinds past the closing calls
    tx_range_close(&host->profiler);
  uselocale(host->callers);
  host->context = NULL;
}

void tx_note(tx_host *host, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *text = tx_format_list(host->context, format, arguments);
  va_end(arguments);
  if (!host->options.note || tx_map_get_text(&host->notes, text))
    return;
  const char *copy = tx_format(&host->lasting, "%s", text);
  tx_map_put_text(&host->lasting, &host->notes, copy, copy);
  uselocale(host->callers);
  host->options.note(host->options.user, text);
  host->callers = uselocale(host->neutral);
}

void tx_pass_remarks(tx_host *host, const tx_context *context) {
  for (const tx_remark *remark = context->first_remark; remark; remark = remark->next)
    tx_note(host, "%s", remark->text);
}

void tx_report_progress(tx_host *host, const char *activity, int64_t done, int64_t total) {
  if (!host || !host->options.progress)
    return;
  uselocale(host->callers);
  host->options.progress(host->options.user, activity, done, total);
  host->callers = uselocale(host->neutral);
}

double *tx_charge(tx_host *host, double *account) {
  double *before = host->account;
  if (before == account)
    return before;
  double now = tx_now();
  if (before)
    *before += now - host->since;
  host->account = account;
  host->since = now;
  return before;
}
