// The host's C++ compiler builds the source between two additions: before it, CUDA's language in plain C++;
// after it, a description of each kernel.
#include "tests/sim/module.h"

#include "base/embed.h"
#include "base/map.h"
#include "tests/sim/control.h"
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

TX_EMBED(tx_sim_machine_text, "tests/sim/device/machine.h");
TX_EMBED(tx_sim_language_text, "tests/sim/device/language.cuh");
TX_EMBED(tx_sim_hardware_text, "tests/sim/device/hardware.cuh");
TX_EMBED(tx_sim_ampere_text, "tests/sim/device/ampere.cuh");
TX_EMBED(tx_sim_hopper_text, "tests/sim/device/hopper.cuh");

#define IMAGE_MARK "simulated cubin"

typedef struct {
  char mark[sizeof IMAGE_MARK];
  int64_t architecture, bytes;
} image_header;

// ---- Describing kernels

typedef struct {
  const char *start;
  int length;
} piece;

static bool is_in_word(char letter) { return isalnum((unsigned char)letter) || letter == '_'; }

static bool is_word(piece word, const char *text) {
  return (size_t)word.length == strlen(text) && !strncmp(word.start, text, word.length);
}

// The next word that is not in a comment, which may quote a user's program. It is empty at the end.
static piece next_word(const char **cursor) {
  const char *at = *cursor;
  while (*at && !is_in_word(*at))
    at += at[0] == '/' && at[1] == '/' ? strcspn(at, "\n") : 1;
  for (*cursor = at; is_in_word(**cursor);)
    ++*cursor;
  return (piece){at, *cursor - at};
}

static piece next_parentheses(const char **cursor) {
  const char *start = *cursor += strcspn(*cursor, "(");
  for (int depth = 0; **cursor && (depth || *cursor == start); ++*cursor)
    depth += (**cursor == '(') - (**cursor == ')');
  return (piece){start, *cursor - start};
}

static void describe_kernel(tx_writer *unit, const char **cursor) {
  piece bounds = {"(1024)", strlen("(1024)")}, cluster = {"(1)", strlen("(1)")}, word;
  while (true) {
    word = next_word(cursor);
    if (is_word(word, "__launch_bounds__"))
      bounds = next_parentheses(cursor);
    else if (is_word(word, "__cluster_dims__"))
      cluster = next_parentheses(cursor);
    else if (!is_word(word, "void"))
      break;
  }
  tx_write_line(unit, "TX_SIM_KERNEL(%.*s, %.*s, %.*s)", word.length, word.start, bounds.length, bounds.start,
                cluster.length, cluster.start);
}

static void write_unit(tx_writer *unit, const char *source, int architecture) {
  tx_write_line(unit, "#define TX_SIM_ARCHITECTURE %d", architecture);
  tx_write(unit, "#line 1 \"tests/sim/device/machine.h\"\n%s", tx_sim_machine_text);
  tx_write(unit, "#line 1 \"tests/sim/device/language.cuh\"\n%s", tx_sim_language_text);
  tx_write(unit, "#line 1 \"tests/sim/device/hardware.cuh\"\n%s", tx_sim_hardware_text);
  tx_write(unit, "#line 1 \"tests/sim/device/ampere.cuh\"\n%s", tx_sim_ampere_text);
  tx_write(unit, "#line 1 \"tests/sim/device/hopper.cuh\"\n%s", tx_sim_hopper_text);
  tx_write(unit, "#line 1 \"module.cu\"\n%s\n", source);
  for (piece word; (word = next_word(&source)).length;)
    if (is_word(word, "__global__"))
      describe_kernel(unit, &source);
}

// ---- Temporary files

typedef struct {
  char path[PATH_MAX];
} temporary;

static void create_file(temporary *file, const void *bytes, size_t length) {
  const char *folder = getenv("TMPDIR");
  snprintf(file->path, sizeof file->path, "%s/tx-sim-XXXXXX", folder ? folder : "/tmp");
  const int descriptor = mkostemp(file->path, O_CLOEXEC);
  tx_sim_require(descriptor >= 0 && write(descriptor, bytes, length) == (ssize_t)length,
                 "write a temporary file");
  close(descriptor);
}

// Appends what the file holds, and removes it.
static void consume_file(const temporary *file, tx_writer *writer) {
  FILE *stream = fopen(file->path, "rbe");
  if (!stream)
    return;
  char chunk[1 << 14];
  for (size_t length; (length = fread(chunk, 1, sizeof chunk, stream));)
    tx_write_bytes(writer, chunk, length);
  fclose(stream);
  unlink(file->path);
}

// ---- Compiling and loading

static bool run_compiler(temporary *unit, temporary *object, const temporary *messages) {
  char *const level = tx_sim_configuration()->optimizes ? "-O1" : "-O0";
  // clang-format off
  char *const command[] = {
      "c++", "-std=c++17", level, "-w", "-Werror=return-type", "-fmax-errors=5", "-pipe",
      "-ffp-contract=off", "-fno-strict-aliasing", "-fno-math-errno", "-fno-exceptions",
      "-fsanitize=alignment,bounds,integer-divide-by-zero",
      "-fPIC", "-fvisibility=hidden", "-shared", "-nostdlib", "-Wl,-z,defs",
      "-o", object->path, "-x", "c++", unit->path, "-lm", "-lc", "-lgcc", NULL};
  // clang-format on
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, messages->path, O_WRONLY, 0);
  pid_t child;
  errno = posix_spawnp(&child, command[0], &actions, NULL, command, environ);
  tx_sim_require(!errno, "start c++");
  posix_spawn_file_actions_destroy(&actions);
  int status;
  tx_sim_require(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child, "wait for c++");
  return status == 0;
}

static bool compile(const char *source, int architecture, tx_writer *image, tx_writer *log) {
  tx_writer text = {.context = image->context}, built = {.context = image->context};
  write_unit(&text, source, architecture);
  temporary unit, object, messages;
  create_file(&unit, text.bytes, text.length);
  create_file(&object, "", 0);
  create_file(&messages, "", 0);
  const bool compiled = run_compiler(&unit, &object, &messages);
  unlink(unit.path);
  consume_file(&messages, log);
  consume_file(&object, &built);
  if (compiled) {
    tx_write_bytes(image, &(image_header){IMAGE_MARK, architecture, built.length}, sizeof(image_header));
    tx_write_bytes(image, built.bytes, built.length);
  }
  return compiled;
}

// A test may have one source compiled thousands of times, and c++ takes a tenth of a second for each.
typedef struct {
  pthread_mutex_t lock; // is held while it is compiled
  tx_context context;
  tx_writer image; // empty until then
} memo;

static memo *memo_of(const char *key) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static tx_context context;
  static tx_map memos;
  pthread_mutex_lock(&lock);
  memo *found = tx_map_get_text(&memos, key);
  if (!found) {
    found = TX_NEW(&context, memo);
    *found = (memo){.lock = PTHREAD_MUTEX_INITIALIZER, .image.context = &found->context};
    tx_map_put_text(&context, &memos, tx_format(&context, "%s", key), found);
  }
  pthread_mutex_unlock(&lock);
  return found;
}

bool tx_sim_compile(const char *source, int architecture, tx_writer *image, tx_writer *log) {
  memo *memo = memo_of(tx_format(image->context, "%d %s", architecture, source));
  pthread_mutex_lock(&memo->lock);
  if (memo->image.length > 0)
    tx_write_bytes(image, memo->image.bytes, memo->image.length);
  else if (compile(source, architecture, image, log))
    tx_write_bytes(&memo->image, image->bytes, image->length);
  pthread_mutex_unlock(&memo->lock);
  return image->length > 0;
}

static int load_image(const char *image, void **library) {
  if (strncmp(image, IMAGE_MARK, sizeof IMAGE_MARK) != 0)
    return tx_sim_complain(TX_SIM_INVALID_IMAGE, "a module that the simulator did not compile");
  image_header header;
  memcpy(&header, image, sizeof header);
  const int architecture = tx_sim_configuration()->architecture;
  if (header.architecture / 10 != architecture / 10 || header.architecture > architecture)
    return tx_sim_complain(TX_SIM_NO_BINARY_FOR_GPU, "a module for sm_%d on an sm_%d",
                           (int)header.architecture, architecture);
  temporary object;
  create_file(&object, image + sizeof header, header.bytes);
  *library = dlopen(object.path, RTLD_NOW);
  unlink(object.path);
  return *library ? 0 : tx_sim_complain(TX_SIM_INVALID_IMAGE, "%s", dlerror());
}

int tx_sim_load(const void *image, void **library) {
  if (strncmp(image, TX_SIM_PTX_MARK, strlen(TX_SIM_PTX_MARK)) != 0)
    return load_image(image, library);
  tx_context context = {0};
  tx_writer built = {.context = &context}, log = {.context = &context};
  const int result = tx_sim_compile(image, tx_sim_configuration()->architecture, &built, &log)
                         ? load_image(built.bytes, library)
                         : tx_sim_complain(TX_SIM_INVALID_PTX, "%s", tx_written(&log));
  tx_context_release(&context);
  return result;
}

const tx_sim_kernel *tx_sim_find_kernel(void *library, const char *name) {
  char *symbol;
  tx_sim_require(asprintf(&symbol, "tx_sim_kernel_%s", name) >= 0, "allocate memory");
  const tx_sim_kernel *kernel = dlsym(library, symbol);
  free(symbol);
  return kernel;
}
