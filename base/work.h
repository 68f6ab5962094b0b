// Work that spans two contexts. The library keeps things for different lengths of time (a call, a binding, a
// set of shapes, a program), each in a context of its own, yet a failure in any must reach the caller's.
#pragma once

#include "base/context.h"

typedef void tx_work(tx_context *context, void *argument);

// Calls work(inner, argument), which may fail through either context or one around them. Then the message is
// `outer`'s.
tx_status tx_attempt(tx_context *outer, tx_context *inner, tx_work *work, void *argument);

// The same, but a failure goes on through `outer`.
void tx_delegate(tx_context *outer, tx_context *inner, tx_work *work, void *argument);

// Does the work in a new context, which the caller must discard. A failure discards it and gives NULL.
tx_context *tx_try_build(tx_context *outer, tx_work *work, void *argument);
tx_context *tx_build(tx_context *outer, tx_work *work, void *argument); // a failure goes on through `outer`
void tx_discard(void *context);                                         // NULL is allowed

// Does the work in a context that ends with it.
void tx_scoped(tx_context *outer, tx_work *work, void *argument);
bool tx_try_scoped(tx_context *outer, tx_work *work, void *argument);
// The same for work that asks a question, to which a lack of memory is no answer: that failure goes on.
bool tx_succeeds(tx_context *outer, tx_work *work, void *argument);

// An empty context that is released with its parent.
tx_context *tx_child(tx_context *parent);

// Fails with a message that has no place in a source.
#define TX_REFUSE(context, status, ...) tx_fail(context, status, "error: " __VA_ARGS__)
#define TX_MISUSE(context, ...) TX_REFUSE(context, TX_ERROR_USAGE, __VA_ARGS__)

// Goes on with a failure that was caught.
_Noreturn void tx_fail_again(tx_context *context);

// For after a call of the C library has failed: if errno blames memory, so does this. Otherwise errno is
// kept.
void tx_fail_if_out_of_memory(tx_context *context);

// The last failure's message without its `error: `.
const char *tx_reason(const tx_context *context);

// Such as "1.5 GiB".
const char *tx_bytes_text(tx_context *context, size_t bytes);
// Three digits and a decimal prefix, as in `268 MB`.
const char *tx_quantity_text(tx_context *context, double amount, const char *unit);

// Milliseconds on a clock that never goes back.
double tx_now(void);
