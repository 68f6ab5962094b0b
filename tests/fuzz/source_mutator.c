// Nearly every change to a byte of a program is a syntax error, which tries only the parser. So most changes
// here put a token in the place of one of its kind.
#include "tests/fuzz/harness.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ATTEMPTS = 8, LONGEST_TOKEN = 64 };

// The words of a kind, with a space around each.
static const char numbers[] =
    " 0 1 2 3 5 8 16 33 64 127 1024 4097 65536 2147483647 4294967296 (1<<55) (1<<62) 9223372036854775807 "
    "18446744073709551615 (-1) (-9223372036854775807-1) 0.5 1e308 inf nan true ";
static const char *const kinds[] = {
    numbers,
    " + - * / // % ** @ & | ^ << >> < <= > >= == != ?? and or ",
    " = := += -= *= ",
    " bool i8 i16 i32 i64 u8 u16 u32 u64 f8e4m3 f8e5m2 f16 bf16 f32 f64 ",
    " sum prod mean max min any all argmax argmin cumsum cumprod cummax cummin sort argsort ",
    " abs sign floor round sqrt rsqrt exp log sin isnan relu gelu softmax logsumexp transpose stop_grad ",
    " total rank sqrt median log10 asinh acosh atanh erfc lgamma ",
    " grad atan2 hypot reshape zeros concat topk quantile dim cast bitcast where clamp each shard ",
    " input weights state ",
};

typedef struct {
  const char *start;
  size_t length;
} token;

static bool in_word(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }
static bool in_operator(char letter) { return letter && strchr("+-*/%@&|^<>=!?", letter); }

// Empty if the place that is drawn has neither a word nor an operator.
static token any_token(token text, unsigned *seed) {
  size_t first = (size_t)rand_r(seed) % text.length, end = first;
  bool (*belongs)(char) = in_word(text.start[first]) ? in_word : in_operator;
  while (end < text.length && belongs(text.start[end]))
    end++;
  while (end > first && first > 0 && belongs(text.start[first - 1]))
    first--;
  return (token){text.start + first, end - first};
}

// NULL for a name of the program's own.
static const char *kind_of(token word) {
  char spaced[LONGEST_TOKEN];
  snprintf(spaced, sizeof spaced, " %.*s ", (int)word.length, word.start);
  for (int k = 0; k < TX_COUNT(kinds); k++)
    if (strstr(kinds[k], spaced))
      return kinds[k];
  return isdigit((unsigned char)word.start[0]) ? numbers : NULL;
}

static token any_of_kind(const char *kind, unsigned *seed) {
  const char *start = (const char *)memrchr(kind, ' ', 1 + (size_t)rand_r(seed) % (strlen(kind) - 1)) + 1;
  return (token){start, strcspn(start, " ")};
}

// Keywords are longer than most names, and would only be in the way.
static bool is_short_name(token word) {
  return word.length > 0 && word.length < 3 && isalpha((unsigned char)*word.start);
}

// Empty if none was found.
static token replacement(token text, token old, unsigned *seed) {
  const char *kind = old.length ? kind_of(old) : NULL;
  if (kind)
    return any_of_kind(kind, seed);
  if (!is_short_name(old))
    return (token){0};
  token other = any_token(text, seed);
  return is_short_name(other) ? other : rand_r(seed) % 4 ? (token){0} : any_of_kind(numbers, seed);
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t capacity, unsigned seed) {
  const token text = {(const char *)bytes, length};
  for (int attempts = length > 0 && seed % 4 ? ATTEMPTS : 0; attempts > 0; attempts--) {
    token old = any_token(text, &seed), fresh = replacement(text, old, &seed);
    if (fresh.length == 0 || length - old.length + fresh.length > capacity)
      continue;
    char copy[LONGEST_TOKEN];
    memcpy(copy, fresh.start, fresh.length);
    size_t at = (size_t)(old.start - text.start);
    memmove(bytes + at + fresh.length, bytes + at + old.length, length - at - old.length);
    memcpy(bytes + at, copy, fresh.length);
    return length - old.length + fresh.length;
  }
  return LLVMFuzzerMutate(bytes, length, capacity);
}
