#include "runtime/program/host.h"

bool tx_host_open(tx_host *host) {
  return (host->neutral = newlocale(LC_ALL_MASK, "C", (locale_t)0)) != (locale_t)0;
}

void tx_host_close(tx_host *host) { freelocale(host->neutral); }

void tx_host_enter(tx_host *host) { host->own = uselocale(host->neutral); }

void tx_host_leave(const tx_host *host) { uselocale(host->own); }

static void relay_note(void *user, const char *text) {
  tx_host *host = user;
  tx_host_leave(host);
  host->options.note(host->options.user, text);
  tx_host_enter(host);
}

static void relay_progress(void *user, const char *activity, int64_t done, int64_t total) {
  tx_host *host = user;
  tx_host_leave(host);
  host->options.progress(host->options.user, activity, done, total);
  tx_host_enter(host);
}

void tx_host_relay(tx_host *host, tx_options *options) {
  host->options = *options;
  options->note = options->note ? relay_note : NULL;
  options->progress = options->progress ? relay_progress : NULL;
  options->user = host;
}

void tx_report_progress(const tx_options *options, const char *activity, int64_t done, int64_t total) {
  if (options && options->progress)
    options->progress(options->user, activity, done, total);
}
