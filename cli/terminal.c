// Standard error: notes, and on a terminal one line of progress that each later message erases.
#include "cli/command.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BAR_WIDTH = 24, MEBIBYTE_BITS = 20 };

static bool is_quiet;

void tx_keep_quiet(void) { is_quiet = true; }

static bool erase_progress(void) {
  const char *kind = getenv("TERM");
  if (is_quiet || !isatty(STDERR_FILENO) || (kind && strcmp(kind, "dumb") == 0))
    return false;
  fputs("\r\33[K", stderr);
  return true;
}

void tx_say(const char *text) {
  erase_progress();
  if (!is_quiet)
    fprintf(stderr, "%s\n", text);
}

void tx_show_note(void *user, const char *text) {
  (void)user;
  tx_say(text);
}

void tx_show_progress(void *user, const char *activity, int64_t done, int64_t total) {
  (void)user;
  if (!erase_progress() || done >= total)
    return;
  char bar[BAR_WIDTH + 1] = {0};
  for (int k = 0; k < BAR_WIDTH; k++)
    bar[k] = (double)k / BAR_WIDTH < (double)done / (double)total ? '#' : ' ';
  int shift = strcmp(activity, "loading") == 0 ? MEBIBYTE_BITS : 0; // it counts bytes
  fprintf(stderr, "%s [%s] %lld/%lld%s", activity, bar, (long long)done >> shift, (long long)total >> shift,
          shift ? " MiB" : "");
}
