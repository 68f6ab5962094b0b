// The command, called for one program after another in one process, since CUDA takes a second to start and
// starts in one process at a time. Linked with --wrap=main and --wrap=tx_load_driver; batch.py is its caller.
//
// `tcc-batch --serve FOLDER` waits for a byte from the pipe FOLDER/requests, makes the call that FOLDER/call
// describes with its output in FOLDER/stdout and FOLDER/stderr, and sends the status as a byte to the pipe
// FOLDER/replies. These have names, so that no wrapper such as compute-sanitizer needs to pass anything on.
// With other arguments it is the command, so a call that failed can be typed again.
#include "runtime/cuda/driver.h"
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_DEVICE = 3, MOST_WORDS = 4096, POISON = 0xff };

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
int __real_main(int count, char **words);
void __real_tx_load_driver(tx_context *context, tx_driver *driver);

// Null unless the simulator is linked in.
__attribute__((weak)) void tx_sim_read_environment(void);

// ---- One CUDA context for all the calls

static tx_driver real;
static CUcontext kept;

static CUresult retain_for_good(CUcontext *primary, CUdevice device) {
  const CUresult result = real.cuDevicePrimaryCtxRetain(primary, device);
  return result == CUDA_SUCCESS && !kept ? real.cuDevicePrimaryCtxRetain(&kept, device) : result;
}

// Or a kernel that fails to write could find an earlier call's right answer in its place.
static CUresult allocate_poisoned(CUdeviceptr *memory, size_t bytes) {
  CUresult result = real.cuMemAlloc(memory, bytes);
  if (result == CUDA_SUCCESS)
    result = real.cuMemsetD8Async(*memory, POISON, bytes, NULL);
  return result == CUDA_SUCCESS ? real.cuStreamSynchronize(NULL) : result;
}

void __wrap_tx_load_driver(tx_context *context, tx_driver *driver) {
  __real_tx_load_driver(context, driver);
  real = *driver;
  driver->cuDevicePrimaryCtxRetain = retain_for_good;
  driver->cuMemAlloc = allocate_poisoned;
}

// After a kernel's fault, every call in that context fails.
static CUresult sticky_error(void) {
  CUresult result = kept ? real.cuCtxPushCurrent(kept) : CUDA_SUCCESS;
  if (kept && result == CUDA_SUCCESS) {
    result = real.cuStreamSynchronize(NULL);
    real.cuCtxPopCurrent(&(CUcontext){0});
  }
  return result;
}

// ---- One call

static int open_in(int folder, const char *name, int flags) {
  const int file = openat(folder, name, flags | O_CLOEXEC, 0600);
  if (file < 0)
    err(EXIT_FAILURE, "%s", name);
  return file;
}

static void move_descriptor(int from, int to) {
  fflush(NULL);
  dup2(from, to);
  close(from);
}

// NULL at the end.
static char *read_word(FILE *file) {
  char *word = NULL;
  if (getdelim(&word, &(size_t){0}, '\0', file) > 0)
    return word;
  free(word);
  return NULL;
}

// A call is changes to the environment as putenv takes them, an empty word, and the command's words. Each
// word ends in a zero byte.
static int read_call(int folder, char **words) {
  FILE *file = fdopen(open_in(folder, "call", O_RDONLY), "r");
  char *change;
  while ((change = read_word(file)) && *change)
    putenv(change);
  free(change);
  int count = 0;
  while ((words[count] = read_word(file)))
    if (++count == MOST_WORDS)
      errx(EXIT_FAILURE, "a call of too many words");
  fclose(file);
  return count;
}

static int call_command(int folder) {
  char *words[MOST_WORDS];
  const int count = read_call(folder, words);
  if (tx_sim_read_environment)
    tx_sim_read_environment();
  const int status = __real_main(count, words);
  for (int k = 0; k < count; k++)
    free(words[k]);
  const CUresult error = status == EXIT_DEVICE ? CUDA_SUCCESS : sticky_error();
  if (error == CUDA_SUCCESS)
    return status;
  fprintf(stderr, "error: the program ended with status %d, but left CUDA with error %d\n", status, error);
  return EXIT_DEVICE;
}

static int call_with_own_output(int folder) {
  const int out = dup(STDOUT_FILENO), error = dup(STDERR_FILENO);
  move_descriptor(open_in(folder, "stdout", O_WRONLY), STDOUT_FILENO);
  move_descriptor(open_in(folder, "stderr", O_WRONLY), STDERR_FILENO);
  const int status = call_command(folder);
  move_descriptor(out, STDOUT_FILENO);
  move_descriptor(error, STDERR_FILENO);
  return status;
}

int __wrap_main(int count, char **words) {
  if (count != 3 || strcmp(words[1], "--serve") != 0)
    return __real_main(count, words);
  const int folder = open_in(AT_FDCWD, words[2], O_RDONLY | O_DIRECTORY);
  const int requests = open_in(folder, "requests", O_RDONLY), replies = open_in(folder, "replies", O_WRONLY);
  for (unsigned char byte; read(requests, &byte, 1) == 1;) {
    byte = (unsigned char)call_with_own_output(folder);
    if (write(replies, &byte, 1) != 1)
      err(EXIT_FAILURE, "replies");
  }
  return EXIT_SUCCESS;
}
// NOLINTEND(bugprone-reserved-identifier)
