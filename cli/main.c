// The tcc command: from arguments to an action, and from its outcome to files, output and an exit status.
#include "cli/command.h"
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sysexits.h>
#include <unistd.h>

enum { EXIT_DONE, EXIT_PROGRAM, EXIT_USAGE, EXIT_DEVICE, EXIT_CHECK };

// Static, so that a signal handler can reach the files that are half written.
static tx_command command;

static void end_by_signal(int number) {
  tx_atomic_abandon(&command.writes);
  tx_finish_cache_files();
  signal(number, SIG_DFL);
  raise(number);
}

// A signal that the caller ignores, as nohup does, stays ignored.
static void handle_ending_signals(void (*handler)(int)) {
  static const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
  for (int k = 0; k < TX_COUNT(numbers); k++) {
    struct sigaction old;
    if (sigaction(numbers[k], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
      signal(numbers[k], handler);
  }
}

static volatile sig_atomic_t postponed_signal;
static void postpone_signal(int number) { postponed_signal = number; }

// Between the first rename and the last, ending would leave some files new and others old.
static void commit_files(void) {
  handle_ending_signals(postpone_signal);
  tx_atomic_commit(&command.writes);
  handle_ending_signals(end_by_signal);
  if (postponed_signal)
    raise(postponed_signal);
}

static void act(void *words) {
  command.arguments = tx_parse_arguments(command.context, words);
  switch (command.arguments.action) {
  case TX_ACTION_RUN: tx_command_run(&command); break;
  case TX_ACTION_EMIT: tx_command_emit(&command); break;
  case TX_ACTION_SAVE: tx_command_save(&command); break;
  case TX_ACTION_DOCTOR: tx_command_doctor(&command); break;
  case TX_ACTION_HELP: tx_write(&command.out, "%s", tx_help(command.context)); break;
  case TX_ACTION_VERSION: tx_write(&command.out, "tcc %s\n", tx_version()); break;
  }
  if (!command.check_failure)
    commit_files();
  if (fwrite(tx_written(&command.out), 1, command.out.length, stdout) < command.out.length ||
      fflush(stdout) != 0)
    TX_MISUSE(command.context, "cannot write to standard output: %s", strerror(errno));
}

static int exit_status(tx_status status) {
  switch (status) {
  case TX_OK: return command.check_failure ? EXIT_CHECK : EXIT_DONE;
  case TX_ERROR_PROGRAM:
  case TX_ERROR_MEMORY: return EXIT_PROGRAM;
  case TX_ERROR_USAGE: return EXIT_USAGE;
  case TX_ERROR_DEVICE: return EXIT_DEVICE;
  default: return EX_SOFTWARE;
  }
}

// The library's messages have their own `error: ` where they have a place to put it after.
static void say_error(const char *message) {
  const char *label = strstr(message, "error: ");
  tx_show_progress(NULL, "", 0, 0);
  fprintf(stderr, "%s%s\n", label && label < message + strcspn(message, "\n") ? "" : "error: ", message);
}

// Once a rank of --gpus has failed, the others fail for want of it, which is no news.
static void report_failure(const char *message, int code) {
  if (command.is_forked && !atomic_compare_exchange_strong(command.first_failure, &(int){0}, code))
    return;
  say_error(message);
  if (command.rank > 0)
    fprintf(stderr, "note: this is rank %d of %d\n", command.rank, command.ranks);
}

int main(int count __attribute__((unused)), char **words) {
  static tx_context context;
  command = (tx_command){.context = &context, .out = {.context = &context}, .writes = {.context = &context}};
  handle_ending_signals(end_by_signal);
  signal(SIGXFSZ, SIG_IGN); // so that a limit on files is a failed write like any other
  tx_status status = tx_protect(&context, act, words);
  int code = exit_status(status);
  if (code != EXIT_DONE)
    report_failure(status != TX_OK ? context.message : command.check_failure, code);
  if (command.is_forked && code != EXIT_DONE) { // to wait for its runs would be to wait for the other ranks
    tx_atomic_abandon(&command.writes);
    tx_finish_cache_files();
    _exit(code);
  }
  // Uncommitted files and the memory that the program borrows are both in the context.
  tx_free(command.program);
  tx_atomic_abandon(&command.writes);
  command.writes.first = NULL;
  if (command.is_forked) // the context has its parent's files
    exit(code);
  tx_context_release(&context);
  return code == EXIT_DONE && command.first_failure ? *command.first_failure : code;
}
