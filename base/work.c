#include "base/work.h"
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct {
  tx_context *inner;
  tx_work *work;
  void *argument;
} delegated_work;

static void in_inner(void *argument) {
  const delegated_work *task = argument;
  task->work(task->inner, task->argument);
}

tx_status tx_attempt(tx_context *outer, tx_context *inner, tx_work *work, void *argument) {
  return tx_protect_within(outer, inner, in_inner, &(delegated_work){inner, work, argument});
}

void tx_fail_again(tx_context *context) { tx_fail(context, context->status, "%s", context->message); }

void tx_fail_if_out_of_memory(tx_context *context) {
  if (errno == ENOMEM)
    tx_fail_out_of_memory(context);
}

void tx_delegate(tx_context *outer, tx_context *inner, tx_work *work, void *argument) {
  if (tx_attempt(outer, inner, work, argument) != TX_OK)
    tx_fail_again(outer);
}

tx_context *tx_try_build(tx_context *outer, tx_work *work, void *argument) {
  tx_context *context = calloc(1, sizeof *context);
  if (!context)
    tx_fail_out_of_memory(outer);
  if (tx_attempt(outer, context, work, argument) == TX_OK)
    return context;
  tx_discard(context);
  return NULL;
}

tx_context *tx_build(tx_context *outer, tx_work *work, void *argument) {
  tx_context *context = tx_try_build(outer, work, argument);
  if (!context)
    tx_fail_again(outer);
  return context;
}

void tx_discard(void *context) {
  if (context)
    tx_context_release(context);
  free(context);
}

void tx_scoped(tx_context *outer, tx_work *work, void *argument) {
  tx_discard(tx_build(outer, work, argument));
}

bool tx_try_scoped(tx_context *outer, tx_work *work, void *argument) {
  tx_context *context = tx_try_build(outer, work, argument);
  bool done = context != NULL;
  tx_discard(context);
  return done;
}

bool tx_succeeds(tx_context *outer, tx_work *work, void *argument) {
  bool done = tx_try_scoped(outer, work, argument);
  if (!done && outer->status == TX_ERROR_MEMORY)
    tx_fail_again(outer);
  return done;
}

static void release_child(void *child) { tx_context_release(child); }

tx_context *tx_child(tx_context *parent) {
  tx_context *child = TX_NEW(parent, tx_context);
  tx_defer(parent, release_child, child);
  return child;
}

const char *tx_reason(const tx_context *context) {
  static const char prefix[] = "error: ";
  return context->message + (strncmp(context->message, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0);
}

const char *tx_bytes_text(tx_context *context, size_t bytes) {
  if (bytes < 1024)
    return tx_format(context, "%zu bytes", bytes);
  int power = ilogb((double)bytes) / 10;
  return tx_format(context, "%.1f %ciB", ldexp((double)bytes, -10 * power), "KMGTPE"[power - 1]);
}

const char *tx_quantity_text(tx_context *context, double amount, const char *unit) {
  static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
  int prefix = 0;
  for (; amount >= 999.5 && prefix + 1 < TX_COUNT(prefixes); prefix++)
    amount /= 1000;
  return tx_format(context, "%.3g %s%s", amount, prefixes[prefix], unit);
}

double tx_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}
