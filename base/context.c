#include "base/context.h"
#include "base/sanitizer.h"
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 16, BLOCK_BYTES = 64 << 10, HUGE_PAGE_BYTES = 2 << 20, HUGE_BLOCK_BYTES = 32 << 20 };
enum { FIRST_BLOCK_BYTES = 4 << 10 }; // many contexts end sooner than a usual block could be zeroed

// To AddressSanitizer a block is one allocation, so all of it that is not handed out is poisoned, and a gap
// follows each piece.
enum { GAP_BYTES = TX_SANITIZED ? 32 : 0 };

struct tx_block {
  struct tx_block *next;
  size_t used, capacity;
  size_t earlier; // the capacity of the blocks that were current before it
  _Alignas(ALIGNMENT) char bytes[];
};

struct tx_cleanup {
  struct tx_cleanup *next;
  void (*release)(void *);
  void *resource;
};

// A call of tx_protect that is under way.
struct tx_escape {
  jmp_buf jump;
  tx_context *context;     // which gets the message
  struct tx_escape *inner; // the one directly within it
};

static struct tx_escape *innermost(struct tx_escape *escape) {
  while (escape && escape->inner)
    escape = escape->inner;
  return escape;
}

static _Noreturn void unwind(tx_context *context, tx_status status, const char *message) {
  struct tx_escape *escape = innermost(context->escape);
  escape->context->status = status;
  escape->context->message = message;
  longjmp(escape->jump, 1);
}

void tx_fail_out_of_memory(tx_context *context) { unwind(context, TX_ERROR_MEMORY, "out of memory"); }

void tx_context_release(tx_context *context) {
  for (const struct tx_cleanup *cleanup = context->cleanups; cleanup; cleanup = cleanup->next)
    cleanup->release(cleanup->resource);
  for (struct tx_block *block = context->blocks, *next; block; block = next) {
    next = block->next;
    free(block);
  }
  *context = (tx_context){.escape = context->escape};
}

static tx_status call_body(struct tx_escape *escape, void (*body)(void *), void *argument) {
  if (setjmp(escape->jump))
    return escape->context->status;
  body(argument);
  return TX_OK;
}

tx_status tx_protect_within(tx_context *outer, tx_context *inner, void (*body)(void *), void *argument) {
  struct tx_escape escape, *of_outer = outer->escape, *of_inner = inner->escape,
                           *around = innermost(of_outer);
  escape.context = outer;
  escape.inner = NULL;
  outer->escape = inner->escape = &escape;
  if (around)
    around->inner = &escape;
  tx_status status = call_body(&escape, body, argument);
  if (around)
    around->inner = NULL;
  outer->escape = of_outer;
  inner->escape = of_inner;
  return status;
}

tx_status tx_protect(tx_context *context, void (*body)(void *), void *argument) {
  return tx_protect_within(context, context, body, argument);
}

void tx_fail(tx_context *context, tx_status status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = tx_format_list(innermost(context->escape)->context, format, arguments);
  va_end(arguments);
  unwind(context, status, message);
}

// Page faults would be a fifth of a model's compilation, and cost more than converting a tensor does. Pages
// that are never touched cost nothing.
static void ask_for_huge_pages(char *bytes, size_t count) {
  size_t skipped = -(uintptr_t)bytes % HUGE_PAGE_BYTES;
  if (count >= skipped + HUGE_PAGE_BYTES)
    madvise(bytes + skipped, (count - skipped) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

__attribute__((weak)) bool tx_shares_blocks(void) { return true; }

// A large request gets a block of its own behind the current one, whose free space stays in use.
static struct tx_block *add_block(tx_context *context, size_t bytes) {
  size_t earlier = context->blocks ? context->blocks->earlier + context->blocks->capacity : 0;
  size_t usual = !context->blocks                        ? FIRST_BLOCK_BYTES
                 : earlier < 2 * (size_t)HUGE_PAGE_BYTES ? BLOCK_BYTES
                                                         : HUGE_BLOCK_BYTES;
  bool large = bytes > usual / 4 || !tx_shares_blocks();
  size_t capacity = large ? bytes : usual;
  struct tx_block *block = calloc(1, sizeof *block + capacity);
  if (!block)
    return NULL;
  ask_for_huge_pages(block->bytes, capacity);
  ASAN_POISON_MEMORY_REGION(block->bytes, capacity);
  block->earlier = earlier;
  struct tx_block **link = large && context->blocks ? &context->blocks->next : &context->blocks;
  block->capacity = capacity;
  block->next = *link;
  *link = block;
  return block;
}

static void *try_allocate(tx_context *context, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
    return NULL;
  bytes = (bytes + GAP_BYTES + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
  struct tx_block *block = context->blocks;
  if (!block || block->capacity - block->used < bytes)
    block = add_block(context, bytes);
  if (!block)
    return NULL;
  char *memory = block->bytes + block->used;
  block->used += bytes;
  ASAN_UNPOISON_MEMORY_REGION(memory, count * size);
  return memory;
}

void *tx_allocate(tx_context *context, size_t count, size_t size) {
  void *memory = try_allocate(context, count, size);
  if (!memory)
    tx_fail_out_of_memory(context);
  return memory;
}

void *tx_duplicate(tx_context *context, const void *items, size_t count, size_t size) {
  void *copy = tx_allocate(context, count, size);
  return count ? memcpy(copy, items, count * size) : copy;
}

char *tx_copy_text(tx_context *context, const char *text, size_t length) {
  char *copy = tx_allocate(context, length + 1, 1);
  return length ? memcpy(copy, text, length) : copy;
}

char *tx_format_list(tx_context *context, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  if (length < 0)
    tx_fail_out_of_memory(context);
  char *text = tx_allocate(context, (size_t)length + 1, 1);
  vsnprintf(text, (size_t)length + 1, format, arguments);
  return text;
}

char *tx_format(tx_context *context, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = tx_format_list(context, format, arguments);
  va_end(arguments);
  return text;
}

void tx_defer(tx_context *context, void (*release)(void *), void *resource) {
  struct tx_cleanup *cleanup = try_allocate(context, 1, sizeof *cleanup);
  if (!cleanup) {
    release(resource);
    tx_fail_out_of_memory(context);
  }
  *cleanup = (struct tx_cleanup){context->cleanups, release, resource};
  context->cleanups = cleanup;
}
