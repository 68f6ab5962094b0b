// A context owns the memory of one piece of work and is its way out on failure. An error unwinds by longjmp
// to the nearest tx_protect and becomes a status there, so no call site checks for one. A context belongs to
// one thread at a time.
#pragma once

#include "tx.h"
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TX_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define TX_MIN(a, b) ((a) < (b) ? (a) : (b))
#define TX_MAX(a, b) ((a) > (b) ? (a) : (b))
#define TX_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

// All zeros is an empty context.
typedef struct tx_context {
  struct tx_block *blocks;
  struct tx_cleanup *cleanups;
  struct tx_escape *escape;
  tx_status status;    // of the last failure
  const char *message; // likewise; whole, with no final newline
  struct tx_remark *first_remark;
} tx_context;

// Runs the cleanups, newest first, and frees all that was allocated. The context is empty again.
void tx_context_release(tx_context *context);

// Calls body(argument), and returns TX_OK or the status that it failed with. Calls may nest.
tx_status tx_protect(tx_context *context, void (*body)(void *), void *argument);

// The same for work that may fail through either context, or any that is protected around them. Each failure
// ends the innermost call, whose `outer` gets the message, so none is ever jumped over.
tx_status tx_protect_within(tx_context *outer, tx_context *inner, void (*body)(void *), void *argument);

_Noreturn void tx_fail(tx_context *context, tx_status status, const char *format, ...) TX_PRINTF(3);
_Noreturn void tx_fail_out_of_memory(tx_context *context);

#define TX_BUG(context, ...)                                                             \
  tx_fail(context, TX_ERROR_INTERNAL, "internal error at %s:%d: %s", __FILE__, __LINE__, \
          tx_format(context, __VA_ARGS__))

// Zeroed, aligned to 16 bytes, and valid until the context is released.
void *tx_allocate(tx_context *context, size_t count, size_t size) __attribute__((returns_nonnull));
#define TX_NEW(context, type) ((type *)tx_allocate(context, 1, sizeof(type)))
#define TX_NEW_ARRAY(context, type, count) ((type *)tx_allocate(context, (size_t)(count), sizeof(type)))

// True. A test may define its own, to give each allocation a block, so that any of them can be made to fail.
bool tx_shares_blocks(void);

void *tx_duplicate(tx_context *context, const void *items, size_t count, size_t size);
char *tx_copy_text(tx_context *context, const char *text, size_t length);
char *tx_format(tx_context *context, const char *format, ...) TX_PRINTF(2);
char *tx_format_list(tx_context *context, const char *format, va_list arguments);

// Has release(resource) called when the context is released, or at once if that cannot be recorded.
void tx_defer(tx_context *context, void (*release)(void *), void *resource);
