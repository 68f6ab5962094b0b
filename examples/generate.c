// Continues a prompt with gpt2.tx or llama.tx: token ids in, token ids out. Build with: cc generate.c -ltx
#include <float.h>
#include <getopt.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tx.h>

static const char usage[] =
    "usage: generate [OPTION]... PROGRAM CHECKPOINT TOKEN...\n"
    "  -D NAME=VALUE       sets a size or a type of the program\n"
    "  --count N           makes at most N tokens; the default is 20\n"
    "  --stop TOKEN        ends after that token\n"
    "  --temperature X     the default is 0, which takes the likeliest token\n"
    "  --top-k N           draws among the N likeliest tokens; the default is 0, for all\n"
    "  --top-p X           and among as few as have this probability; the default is 1\n"
    "  --seed N            picks the draws at a temperature above 0\n"
    "  --device DEVICE     auto, cuda, cuda:N or cpu\n"
    "  --tune LEVEL        quick, off or full\n"
    "Under torchrun, mpirun or srun, llama.tx runs on a GPU for each process.\n"
    "example: generate examples/gpt2.tx gpt2/model.safetensors 3198 11 734 11 1115 11\n";

enum { MISUSE = 2 };

// On several GPUs all ranks take the same steps and get the same tokens, and rank 0 prints them.
static int rank, ranks;

typedef struct {
  tx_options options;
  const char *program, *checkpoint;
  char **definitions;
  int definition_count;
  int32_t *prompt, prompt_length, count, stop, seed, top_k;
  float temperature, top_p;
} request;

// The program reads and writes these where they are, so a step binds nothing.
typedef struct {
  int32_t position, last, next;
} cursor;

// ---- The command line

static _Noreturn void refuse(const char *text, const char *expected) {
  fprintf(stderr, "generate: `%s` is not %s\n", text, expected);
  exit(MISUSE);
}

static int32_t parse_integer(const char *text, int least) {
  char *end;
  long long value = strtoll(text, &end, 10);
  if (end == text || *end || value < least || value > INT32_MAX)
    refuse(text, least ? "a whole number from 1 to 2147483647" : "a whole number from 0 to 2147483647");
  return (int32_t)value;
}

static float parse_real(const char *text, float most, const char *expected) {
  char *end;
  float value = strtof(text, &end);
  if (end == text || *end || !(value >= 0 && value <= most))
    refuse(text, expected);
  return value;
}

static tx_tune parse_tune(const char *text) {
  static const char *const levels[] = {
      [TX_TUNE_QUICK] = "quick", [TX_TUNE_OFF] = "off", [TX_TUNE_FULL] = "full"};
  for (tx_tune level = TX_TUNE_QUICK; level <= TX_TUNE_FULL; level++)
    if (strcmp(text, levels[level]) == 0)
      return level;
  refuse(text, "quick, off or full");
}

static void *allocate(int count, size_t size) {
  void *memory = calloc((size_t)count, size);
  if (!memory) {
    perror("generate");
    exit(EXIT_FAILURE);
  }
  return memory;
}

static _Noreturn void leave_with_usage(int status) {
  fputs(usage, status ? stderr : stdout);
  exit(status);
}

static void parse_options(request *request, int count, char **words) {
  static const struct option known[] = {{"count", required_argument, NULL, 'c'},
                                        {"stop", required_argument, NULL, 'e'},
                                        {"temperature", required_argument, NULL, 't'},
                                        {"top-k", required_argument, NULL, 'k'},
                                        {"top-p", required_argument, NULL, 'p'},
                                        {"seed", required_argument, NULL, 's'},
                                        {"device", required_argument, NULL, 'd'},
                                        {"tune", required_argument, NULL, 'u'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  for (int option; (option = getopt_long(count, words, "D:", known, NULL)) != -1;)
    switch (option) {
    case 'D': request->definitions[request->definition_count++] = optarg; break;
    case 'c': request->count = parse_integer(optarg, 1); break;
    case 'e': request->stop = parse_integer(optarg, 0); break;
    case 't': request->temperature = parse_real(optarg, FLT_MAX, "a temperature of 0 or more"); break;
    case 'k': request->top_k = parse_integer(optarg, 0); break;
    case 'p': request->top_p = parse_real(optarg, 1, "a probability from 0 to 1"); break;
    case 's': request->seed = parse_integer(optarg, 0); break;
    case 'd': request->options.device = optarg; break;
    case 'u': request->options.tune = parse_tune(optarg); break;
    default: leave_with_usage(option == 'h' ? EXIT_SUCCESS : MISUSE);
    }
}

static void parse(request *request, int count, char **words) {
  request->definitions = allocate(count, sizeof *request->definitions);
  request->prompt = allocate(count, sizeof *request->prompt);
  parse_options(request, count, words);
  if (count - optind < 3)
    leave_with_usage(count == 1 ? EXIT_SUCCESS : MISUSE);
  request->program = words[optind];
  request->checkpoint = words[optind + 1];
  for (int k = optind + 2; k < count; k++)
    request->prompt[request->prompt_length++] = parse_integer(words[k], 0);
}

// ---- The model. Each function gives true if it failed, and tx_message then says why.

static bool define(tx_program *program, char *definition) {
  char *equals = strchr(definition, '=');
  if (!equals)
    refuse(definition, "NAME=VALUE");
  *equals = '\0';
  return tx_define(program, definition, equals + 1);
}

static bool bind_scalar(tx_program *program, const char *name, tx_dtype type, const void *value) {
  return tx_bind(program, name, TX_HOST, type, 0, NULL, value);
}

// Each run copies what is bound in host memory, which the defaults spare a greedy one.
static bool bind_sampling(tx_program *program, const request *request) {
  return request->temperature > 0 &&
         (bind_scalar(program, "temperature", TX_F32, &request->temperature) ||
          bind_scalar(program, "seed", TX_I32, &request->seed) ||
          (request->top_k > 0 && bind_scalar(program, "top_k", TX_I32, &request->top_k)) ||
          (request->top_p < 1 && bind_scalar(program, "top_p", TX_F32, &request->top_p)));
}

// The length sets the bounded size T. The weights and the cache stay on the GPU when it changes.
static bool bind_tokens(tx_program *program, const int32_t *tokens, int64_t length) {
  return tx_bind(program, "tokens", TX_HOST, TX_I32, 1, &length, tokens);
}

// The first run at each length would prepare by itself, but in the middle of the text.
static bool load(tx_program *program, const request *request, cursor *cursor) {
  for (int k = 0; k < request->definition_count; k++)
    if (define(program, request->definitions[k]))
      return true;
  return tx_bind_file(program, "model", request->checkpoint) || bind_sampling(program, request) ||
         bind_scalar(program, "pos", TX_I32, &cursor->position) ||
         tx_bind_output(program, "token", TX_HOST, &cursor->next, sizeof cursor->next) ||
         bind_tokens(program, &cursor->last, 1) || tx_prepare(program) ||
         bind_tokens(program, request->prompt, request->prompt_length) || tx_prepare(program);
}

// Waits for the run that adds `length` tokens to the cache, and takes the one that follows them.
static bool advance(tx_program *program, cursor *cursor, int32_t length) {
  if (tx_wait(program, NULL))
    return true;
  cursor->position += length;
  cursor->last = cursor->next;
  return false;
}

static void print_token(int32_t token) {
  if (rank == 0)
    printf("%d\n", token);
  fflush(stdout);
}

// A token is printed while the GPU works on the next.
static bool step(tx_program *program, cursor *cursor) {
  bool failed = tx_launch(program, NULL);
  print_token(cursor->last);
  return failed || advance(program, cursor, 1);
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool generate(tx_program *program, const request *request, cursor *cursor) {
  double began = seconds();
  if (load(program, request, cursor))
    return true;
  double loaded = seconds();
  if (tx_launch(program, NULL) || advance(program, cursor, request->prompt_length) ||
      bind_tokens(program, &cursor->last, 1))
    return true;
  double prefilled = seconds();
  int steps = 0;
  for (; steps < request->count - 1 && cursor->last != request->stop; steps++)
    if (step(program, cursor))
      return true;
  print_token(cursor->last);
  double decoded = seconds();
  if (rank > 0)
    return false;
  fprintf(stderr, "loaded on %s in %.2f s\n", tx_device(program), loaded - began);
  fprintf(stderr, "prefilled %d tokens in %.2f ms\n", request->prompt_length, 1e3 * (prefilled - loaded));
  if (steps)
    fprintf(stderr, "decoded %d tokens at %.1f tokens/s\n", steps, steps / (decoded - prefilled));
  return false;
}

static void print_note(void *user, const char *text) {
  (void)user;
  if (rank == 0)
    fprintf(stderr, "%s\n", text);
}

int main(int count, char **words) {
  request request = {
      .options = {.size = sizeof(tx_options), .note = print_note}, .count = 20, .stop = -1, .top_p = 1};
  parse(&request, count, words);
  cursor cursor = {0};
  tx_program *program;
  bool failed = tx_compile_file(request.program, &request.options, &program) || tx_join_launcher(program) ||
                tx_rank(program, &rank, &ranks) || generate(program, &request, &cursor);
  if (failed)
    fprintf(stderr, "%s\n", tx_message(program));
  tx_free(program);
  free(request.definitions);
  free(request.prompt);
  return failed;
}
