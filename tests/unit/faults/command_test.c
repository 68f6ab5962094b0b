// The command's own allocations fail in turn too: it reports that, or prints and writes what it always does.
#include "cli/command.h"
#include "tests/unit/faults/folder.h"
#include "tests/unit/faults/sweep.h"
#include <criterion/redirect.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char path[] = "tests/unit/faults/data/gather.tx";

static void start(void) {
  cr_redirect_stderr(); // its notes
  setenv("TX_CACHE_DIR", client_path("cache"), true);
  mkdir(client_path("out"), 0700);
}

TestSuite(faults_command, .init = start, .fini = client_finish);

static struct {
  void (*action)(tx_command *);
  char *words[16];
  const char *last_part; // of what it prints; times follow
  tx_key printed;
} call;

static void act(void *argument) {
  tx_command *command = argument;
  command->arguments = tx_parse_arguments(command->context, call.words);
  call.action(command);
  tx_atomic_commit(&command->writes);
  const char *text = tx_written(&command->out), *end = call.last_part ? strstr(text, call.last_part) : NULL;
  call.printed = (tx_key){0};
  tx_key_add(&call.printed, text, end ? (size_t)(end - text) : strlen(text));
}

static tx_status perform(void) {
  tx_context context = {0};
  tx_command command = {.context = &context, .out = {.context = &context}, .writes = {.context = &context}};
  const tx_status status = tx_protect(&context, act, &command);
  tx_free(command.program);
  tx_context_release(&context);
  return status;
}

static void scenario(void) {
  static tx_key at_first;
  const char *folder = client_path("out");
  while (!TRY(first, perform(), TX_OK, ""))
    EXPECT(folder_list(folder).count == 0);
  const folder_listing written = folder_list(folder);
  TX_EACH (file, written) {
    const tx_key contents = folder_file_key(*file);
    tx_key_add(&call.printed, &contents, sizeof contents);
    unlink(*file);
  }
  if (!at_first.low)
    at_first = call.printed;
  EXPECT(tx_keys_equal(&call.printed, &at_first));
}

#define SWEEP(function, last, ...)                                      \
  call = (__typeof__(call)){function, {"tcc", __VA_ARGS__}, last, {0}}; \
  sweep(scenario, FAULT_OF_CONTEXT, 50)

static char *out(const char *name) { return (char *)client_path(tx_format(&test_context, "out/%s", name)); }

Test(faults_command, running_checking_and_writing) {
  SWEEP(tx_command_run, "compiled in", path, "--device=cuda", "--tune=off", "--check", "-i", "scale=1.5",
        "-o", out("y.safetensors"), "-o", out("y.npz"), "-o", out("y.csv"));
}

Test(faults_command, reporting_as_json) {
  SWEEP(tx_command_run, "compile_ms", path, "--device=cpu", "--json");
}
Test(faults_command, printing_the_graph) { SWEEP(tx_command_emit, NULL, path, "--emit=ir"); }
Test(faults_command, printing_the_plan) { SWEEP(tx_command_emit, NULL, path, "--emit=plan", "--json"); }
Test(faults_command, printing_the_code) { SWEEP(tx_command_emit, NULL, path, "--emit=cuda"); }
