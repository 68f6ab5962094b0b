#include "tests/unit/frontend/program.h"
#include "base/writer.h"
#include "ir/verify.h"
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

typedef struct {
  const char *text;
  const tx_bindings *bindings;
  tx_graph *graph;
} attempt;

static void lower(void *argument) {
  attempt *trying = argument;
  const tx_module *module = tx_parse(&test_context, "p.tx", trying->text, strlen(trying->text));
  trying->graph = tx_lower(&test_context, module, trying->bindings);
  tx_verify(trying->graph, "lowering");
}

front_outcome front_try(const char *text, const tx_bindings *bindings) {
  static const tx_bindings none = {0};
  attempt trying = {text, bindings ? bindings : &none, NULL};
  tx_status status = tx_protect(&test_context, lower, &trying);
  return (front_outcome){status, status == TX_OK ? "" : test_context.message, trying.graph};
}

tx_graph *front_lower(const char *text, const tx_bindings *bindings) {
  front_outcome outcome = front_try(text, bindings);
  cr_assert_eq(outcome.status, TX_OK, "%.400s", outcome.message);
  return outcome.graph;
}

void front_expect_error(const char *text, const tx_bindings *bindings, tx_status status, const char *part) {
  front_outcome outcome = front_try(text, bindings);
  cr_expect(outcome.status == status && strstr(outcome.message, part),
            "%.200s\nwanted %d: %s\ngot %d: %.400s", text, status, part, outcome.status, outcome.message);
}

const char *front_read_file(const char *path) {
  FILE *stream = fopen(path, "rb");
  cr_assert(stream, "cannot open %s", path);
  tx_writer text = {.context = &test_context};
  char block[4096];
  for (size_t length = sizeof block; length == sizeof block;) {
    length = fread(block, 1, sizeof block, stream);
    tx_write_bytes(&text, block, length);
  }
  fclose(stream);
  return tx_written(&text);
}

const char *front_repeat(const char *before, const char *open, const char *middle, const char *close,
                         int count) {
  tx_writer text = {.context = &test_context};
  tx_write(&text, "%s", before);
  for (int k = -count; k <= count; k++)
    tx_write(&text, "%s", k < 0 ? open : k == 0 ? middle : close);
  return tx_written(&text);
}
