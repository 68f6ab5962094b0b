// The caller's side of a program: the call under way, the options with their callbacks, and what the work has
// cost. A call works in the "C" locale, so that no number, letter or message depends on the caller's, which
// is put back for each callback.
#pragma once

#include "base/map.h"
#include "base/work.h"
#include "runtime/profiler.h"
#include <locale.h>

// They add up over all that the program has prepared.
typedef struct {
  double compile_ms; // from source to loaded kernels: parsing, lowering, planning, NVRTC or the cache
  double tune_ms;    // compiling and timing candidates, which is no part of that
  int variants;      // loaded
  int compilations;  // calls of NVRTC
} tx_costs;

typedef struct {
  tx_context *context; // of the call under way, or NULL
  tx_context lasting;  // for what lasts as long as the program; a call may fail through either
  tx_options options;
  int forced_schedule; // of every kernel, or -1
  bool misaligns;      // for tests: the program's own tensors start one element off a boundary
  locale_t neutral, callers;
  tx_map notes; // already given
  tx_profiler profiler;
  tx_costs costs;
  double *account, since;
  bool is_launching; // the call under way, so it may read the inputs in host memory
} tx_host;

bool tx_host_open(tx_host *host); // false for lack of memory
void tx_host_close(tx_host *host);
void tx_host_enter(tx_host *host, tx_context *context);
void tx_host_leave(tx_host *host);

// Each note is given once.
void tx_note(tx_host *host, const char *format, ...) TX_PRINTF(2);
void tx_pass_remarks(tx_host *host, const tx_context *context);
void tx_report_progress(tx_host *host, const char *activity, int64_t done, int64_t total); // NULL is allowed

// Time goes to this member of `costs` from now on, or nowhere if it is NULL. Gives the one before.
double *tx_charge(tx_host *host, double *account);

static inline void tx_require_argument(const tx_host *host, const void *argument, const char *what) {
  if (!argument)
    TX_MISUSE(host->context, "%s is NULL", what);
}
