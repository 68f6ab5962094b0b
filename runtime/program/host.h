// The host's side of a call. The library works in the "C" locale, so that no number, letter or message
// depends on the host's, and that is put back for each callback.
#pragma once

#include "base/context.h"
#include <locale.h>

typedef struct {
  tx_options options; // for the callbacks
  locale_t neutral;
  locale_t own; // the calling thread's, during a call
} tx_host;

bool tx_host_open(tx_host *host); // false for lack of memory
void tx_host_close(tx_host *host);

void tx_host_enter(tx_host *host);
void tx_host_leave(const tx_host *host);

// Keeps the callbacks of `options`, and puts in their place ones that leave the library for their duration.
void tx_host_relay(tx_host *host, tx_options *options);

// `options` may be NULL.
void tx_report_progress(const tx_options *options, const char *activity, int64_t done, int64_t total);
