// No text may crash the front end or keep it busy for long.
#include "base/writer.h"
#include "tests/unit/frontend/program.h"
#include <criterion/criterion.h>
#include <glob.h>
#include <string.h>

TestSuite(limits, .fini = test_release, .timeout = 120);

#define START "input x: f32[4]; input n: i64[4]\noutput y = "

static void expect_refused(const char *text, const char *part) {
  front_expect_error(text, NULL, TX_ERROR_PROGRAM, part);
  test_release();
}

Test(limits, a_long_sum_is_one_stage) {
  cr_assert_eq(front_lower(front_repeat(START, "x * x + ", "x", "", 20000), NULL)->stages.count, 3);
  cr_assert_eq(front_lower(front_repeat(START "sum[i](", "n[i] + ", "i)", "", 20000), NULL)->stages.count, 3);
}

Test(limits, nesting) {
  static const char *const forms[][3] = {
      {"(", "x", ")"},  {"-", "x", ""},     {"exp(", "x", ")"},    {"x ** ", "x", ""}, {"[", "1", "]"},
      {"", "x", "[0]"}, {"", "x", ".more"}, {"n[0] ?? ", "0", ""}, {"n[", "0", "]"},   {"x + (", "x", ")"},
  };
  front_lower(front_repeat(START, "exp(", "x", ")", 250), NULL);
  for (int k = 0; k < TX_COUNT(forms); k++)
    expect_refused(front_repeat(START, forms[k][0], forms[k][1], forms[k][2], 50000), "nested too deeply");
  expect_refused(front_repeat("", "for k < 1 { ", "", "}", 50000), "nested too deeply");
}

Test(limits, calls) {
  tx_writer text = {.context = &test_context};
  tx_write(&text, START "f0(1)\n");
  for (int k = 0; k < 60; k++)
    tx_write(&text, "def f%d(v) = f%d(v) + f%d(v + 1)\n", k, k + 1, k + 1);
  tx_write(&text, "def f60(v) = v");
  expect_refused(tx_written(&text), "the program is too large");
}

Test(limits, loops) {
  expect_refused("for a < 60 { for b < 60 { for c < 60 { for d < 60 { } } } }",
                 "it unrolls to more than 2000000 operations");
  expect_refused("input x: f32; for a < 60 { for b < 60 { for c < 60 { x = exp(x) } } }",
                 "it unrolls to more than 200000 tensors");
}

Test(limits, ranks_and_elements) {
  expect_refused(front_repeat("input x: f32[", "1, ", "]", "", 13), "at most 12 dimensions, not 13");
  expect_refused(front_repeat(START "reshape(x, ", "1, ", "4)", "", 12), "at most 12 dimensions, not 13");
  expect_refused("input x: f32[1 << 32, 0, 1 << 32]", "more than 2^56 elements");
  expect_refused("input x: f32[1 << 32]; output y = reshape(x, -1, 1) * x", "more than 2^56 elements");
  expect_refused("output y = sum[i < 1 << 40, j < 1 << 40](i)", "more than 2^56 elements");
  expect_refused("size T <= 4; n = T; for k < 40 { n = n // 3 + n % 5 }; output y[i < n] = 0",
                 "depends on bounded sizes through more than 32 operations");
}

static size_t next_random(uint64_t *state, size_t limit) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(*state >> 33) % limit;
}

// Replaces a few bytes outside the comments by a word or by another piece of the program.
static const char *damaged(const char *text, uint64_t *state) {
  static const char *const words[] = {"",    "0",   "1",    "-1", "0.5", "...", " ?? 0", "x",   "i", "[0]",
                                      "[i]", " @ ", "true", "**", ">>",  "==",  "f64",   "u64", "<", "+="};
  size_t length = strlen(text), at = next_random(state, length);
  size_t cut = next_random(state, 3), from = next_random(state, length);
  const char *piece = next_random(state, 3)
                          ? words[next_random(state, TX_COUNT(words))]
                          : tx_format(&test_context, "%.*s", (int)next_random(state, 8), text + from);
  return tx_format(&test_context, "%.*s%s%s", (int)at, text, piece, text + TX_MIN(at + cut, length));
}

// The cases of a file without their comments, each ended by a form feed.
static char *cases_of(const char *path) {
  tx_writer cases = {.context = &test_context};
  char *rest = (char *)front_read_file(path);
  for (const char *line; (line = strsep(&rest, "\n"));)
    tx_write(&cases, "%s%s", line[0] == '#' ? "" : line,
             strstr(line, "# ---") ? "\f"
             : line[0] == '#'      ? ""
                                   : "\n");
  return strdup(tx_written(&cases));
}

Test(limits, damaged_programs_lower_or_are_refused) {
  glob_t files;
  cr_assert_eq(glob("tests/conformance/cases/*.tx", 0, NULL, &files), 0);
  uint64_t state = 1;
  int lowered = 0;
  for (size_t file = 0; file < files.gl_pathc; file++) {
    char *cases = cases_of(files.gl_pathv[file]), *rest = cases;
    for (const char *text; (text = strsep(&rest, "\f"));)
      for (int round = 0; round < 40 && *text; round++) {
        const char *program = damaged(text, &state);
        front_outcome outcome = front_try(program, NULL);
        cr_assert(outcome.status == TX_OK || outcome.status == TX_ERROR_PROGRAM, "%s\n%s", program,
                  outcome.message);
        lowered += outcome.status == TX_OK;
        test_release();
      }
    free(cases);
  }
  globfree(&files);
  cr_assert_gt(lowered, 100);
}
