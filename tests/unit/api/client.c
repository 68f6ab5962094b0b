#include "tests/unit/api/client.h"
#include "tests/support/kernel.h"
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tx_program *program;
char client_notes[4096];
static char folder[] = "/tmp/tx-client-XXXXXX";
static bool has_folder;

static void keep_note(void *user, const char *text) {
  (void)user;
  size_t length = strlen(client_notes);
  snprintf(client_notes + length, sizeof client_notes - length, "%s\n", text);
}

tx_options client_options = {
    .size = sizeof(tx_options), .device = "cuda", .tune = TX_TUNE_OFF, .note = keep_note};

void client_compile(const char *source) {
  if (!client_options.cache_directory && !getenv("TX_CACHE_DIR"))
    client_options.cache_directory = "";
  tx_free(program);
  OK(tx_compile(source, strlen(source), &client_options, &program));
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
  (void)facts, (void)kind, (void)place;
  return remove(path);
}

void client_finish(void) {
  tx_free(program);
  program = NULL;
  test_release();
  if (has_folder)
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

void client_expect_status(tx_status actual, tx_status expected, const char *part, int line) {
  cr_assert(actual == expected && strstr(tx_message(program), part), "line %d: status %d, \"%s\"", line,
            actual, tx_message(program));
}

tx_status client_bind(const char *name, tx_memory memory, const float *data, int64_t count) {
  return tx_bind(program, name, memory, TX_F32, 1, &count, data);
}

void client_expect(const char *name, const float *expected, int count) {
  float *actual = TX_NEW_ARRAY(&test_context, float, count);
  OK(tx_fetch(program, name, actual, count * sizeof(float)));
  int i = 0;
  while (i < count && actual[i] == expected[i])
    i++;
  if (i < count)
    cr_assert_fail("%s[%d] is %g, not %g", name, i, actual[i], expected[i]);
}

float *client_device_copy(const float *values, int count) {
  if (!test_driver.cuInit)
    test_open_gpu();
  return memcpy(test_buffer(count * sizeof(float)), values, count * sizeof(float));
}

const char *client_path(const char *name) {
  has_folder = has_folder || mkdtemp(folder);
  cr_assert(has_folder);
  return tx_format(&test_context, "%s/%s", folder, name);
}

void client_use_new_cache(void) {
  static int count;
  client_options.cache_directory = client_path(tx_format(&test_context, "caches/%d", count++));
}
