// Trains GPT-2 with train_gpt2.tx on a file of token ids. Build with: cc train.c -ltx -lm
#ifndef _GNU_SOURCE
#define _GNU_SOURCE // for syncfs
#endif
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <tx.h>
#include <unistd.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

enum { MISUSE = 2 };

// On several GPUs all ranks make the same calls of the library. Rank 0 alone reports, and keeps the folder.
static int own_rank, ranks;

__attribute__((format(printf, 2, 3))) static void say(FILE *stream, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (own_rank == 0)
    vfprintf(stream, format, arguments);
  va_end(arguments);
  fflush(stream);
}

__attribute__((format(printf, 2, 3))) static _Noreturn void leave(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("train: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(status);
}

static void check_system(bool failed, const char *verb, const char *path) {
  if (failed)
    leave(EXIT_FAILURE, "cannot %s %s: %s", verb, path, strerror(errno));
}

static void check(const tx_program *program, bool failed) {
  if (failed) {
    fprintf(stderr, "%s\n", tx_message(program));
    exit(EXIT_FAILURE);
  }
}

static void *allocate(size_t count, size_t size) {
  void *memory = calloc(count, size);
  check_system(!memory, "allocate", "memory");
  return memory;
}

// A path or a name. As a value, it needs no freeing.
typedef struct {
  char text[PATH_MAX];
} string;

__attribute__((format(printf, 1, 2))) static string formatted(const char *format, ...) {
  string result;
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(result.text, sizeof result.text, format, arguments);
  va_end(arguments);
  if (length >= (int)sizeof result.text)
    leave(EXIT_FAILURE, "`%.40s...` is too long", result.text);
  return result;
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

// ---- The command line

static const char usage[] =
    "usage: train [OPTION]... PROGRAM TOKENS FOLDER\n"
    "Writes checkpoints into FOLDER. If it has some already, the same command resumes from the last.\n"
    "  --from CHECKPOINT   the first weights; by default a fresh model, with these sizes:\n"
    "  --layers 12  --width 768  --heads 12  --positions 1024  --vocabulary 50257  --seed 0\n"
    "  --batch 32          the sequences in a batch\n"
    "  --length N          the tokens in a sequence; by default the model's positions\n"
    "  --accumulate 1      the batches in a step\n"
    "  --steps 1000        the steps in all\n"
    "  --warmup N          those over which the learning rate rises; by default a twentieth\n"
    "  --rate 6e-4         the peak learning rate\n"
    "  --decay 0.1         the weight decay\n"
    "  --clip 1            the largest norm of a gradient\n"
    "  --report 10         the steps between lines of progress\n"
    "  --save 1000         the steps between checkpoints; 0 for none, not even at the end\n"
    "  --memory GB         the most GPU memory to use\n"
    "  --device DEVICE     auto, cuda, cuda:N or cpu\n"
    "  --tune LEVEL        quick, off or full\n"
    "  -D NAME=VALUE       sets a size or a type of the program, as in -D F=f32\n"
    "Under torchrun, mpirun or srun, each process takes a GPU and a part of the batch.\n"
    "example: train examples/train_gpt2.tx tokens.npy run --from gpt2 --rate 3e-5\n";

// The options that are numbers: name, type, default, least value. A default below that stands for none.
#define NUMBERS(X)                 \
  X(layers, int32_t, 12, 1)        \
  X(width, int32_t, 768, 1)        \
  X(heads, int32_t, 12, 1)         \
  X(positions, int32_t, 1024, 1)   \
  X(vocabulary, int32_t, 50257, 1) \
  X(seed, int32_t, 0, 0)           \
  X(batch, int32_t, 32, 1)         \
  X(length, int32_t, 0, 1)         \
  X(accumulate, int32_t, 1, 1)     \
  X(steps, int32_t, 1000, 1)       \
  X(warmup, int32_t, -1, 0)        \
  X(report, int32_t, 10, 1)        \
  X(save, int32_t, 1000, 0)        \
  X(rate, float, 6e-4f, 0)         \
  X(decay, float, 0.1f, 0)         \
  X(clip, float, 1, 0)             \
  X(memory, float, 0, 1e-6f)

#define AS_FIELD(name, type, initial, least) type name;
#define AS_DEFAULT(name, type, initial, least) .name = (initial),
#define AS_OPTION(name, type, initial, least) {#name, required_argument, NULL, 'n'},
#define AS_PARSING(name, type, initial, least) \
  if (strcmp(option, #name) == 0)              \
    request->name = parse_##type(option, text, least);

typedef struct {
  tx_options options;
  const char *program, *tokens, *folder, *from;
  char **definitions;
  int definition_count;
  NUMBERS(AS_FIELD)
} request;

static int32_t parse_int32_t(const char *option, const char *text, int32_t least) {
  char *end;
  long long value = strtoll(text, &end, 10);
  if (end == text || *end || value < least || value > INT32_MAX)
    leave(MISUSE, "--%s takes a whole number from %d to %d, not `%s`", option, least, INT32_MAX, text);
  return (int32_t)value;
}

static float parse_float(const char *option, const char *text, float least) {
  char *end;
  float value = strtof(text, &end);
  if (end == text || *end || !(value >= least && value <= 1e9f))
    leave(MISUSE, "--%s takes a number from %g to 1e9, not `%s`", option, least, text);
  return value;
}

static void parse_number(request *request, const char *option, const char *text) { NUMBERS(AS_PARSING) }

static tx_tune parse_tune(const char *text) {
  static const char *const levels[] = {
      [TX_TUNE_QUICK] = "quick", [TX_TUNE_OFF] = "off", [TX_TUNE_FULL] = "full"};
  for (tx_tune level = TX_TUNE_QUICK; level <= TX_TUNE_FULL; level++)
    if (strcmp(text, levels[level]) == 0)
      return level;
  leave(MISUSE, "--tune takes quick, off or full, not `%s`", text);
}

static _Noreturn void leave_with_usage(int status) {
  fputs(usage, status ? stderr : stdout);
  exit(status);
}

static void parse(request *request, int count, char **words) {
  static const struct option known[] = {{"from", required_argument, NULL, 'f'},
                                        {"device", required_argument, NULL, 'd'},
                                        {"tune", required_argument, NULL, 't'},
                                        {"help", no_argument, NULL, 'h'},
                                        NUMBERS(AS_OPTION){0}};
  request->definitions = allocate((size_t)count, sizeof *request->definitions);
  for (int option, index = 0; (option = getopt_long(count, words, "D:", known, &index)) != -1;)
    switch (option) {
    case 'D': request->definitions[request->definition_count++] = optarg; break;
    case 'n': parse_number(request, known[index].name, optarg); break;
    case 'f': request->from = optarg; break;
    case 'd': request->options.device = optarg; break;
    case 't': request->options.tune = parse_tune(optarg); break;
    default: leave_with_usage(option == 'h' ? EXIT_SUCCESS : MISUSE);
    }
  if (count - optind != 3)
    leave_with_usage(count == 1 ? EXIT_SUCCESS : MISUSE);
  if (request->width % request->heads)
    leave(MISUSE, "a width of %d cannot be split among %d heads", request->width, request->heads);
  request->program = words[optind];
  request->tokens = words[optind + 1];
  request->folder = words[optind + 2];
  request->options.memory_limit = (size_t)(1e9 * request->memory);
  if (request->warmup < 0)
    request->warmup = request->steps / 20;
}

// ---- The tokens

typedef struct {
  const char *path;
  int descriptor;
  int64_t start, count; // where the ids begin, in bytes, and how many there are
} corpus;

// Its header is what tells a file of tokens from a text, from ids of another type, and from half of one.
static corpus open_corpus(const char *path) {
  corpus corpus = {path, .descriptor = open(path, O_RDONLY)};
  char header[256] = {0};
  struct stat facts;
  check_system(corpus.descriptor < 0 || fstat(corpus.descriptor, &facts) ||
                   pread(corpus.descriptor, header, sizeof header - 1, 0) < 0,
               "read", path);
  int matched = 0;
  sscanf(header + 10, "{'descr': '<u2', 'fortran_order': False, 'shape': (%15" SCNd64 ",)%n", &corpus.count,
         &matched);
  if (memcmp(header, "\x93NUMPY\x01", 7) != 0 || !matched)
    leave(EXIT_FAILURE, "%s is not a .npy file of uint16 with one dimension; text_to_tokens.py makes one",
          path);
  corpus.start = 10 + (uint8_t)header[8] + 256 * (uint8_t)header[9];
  if (facts.st_size < corpus.start + 2 * corpus.count)
    leave(EXIT_FAILURE, "%s is truncated: it should hold %" PRId64 " tokens", path, corpus.count);
  return corpus;
}

// Steps by the golden ratio spread the sequences evenly over the corpus, however many are taken. They depend
// only on their numbers, so a checkpoint needs nothing more to find its place.
static int64_t start_of_sequence(const corpus *corpus, uint64_t number, int64_t length) {
  uint64_t fraction = number * 0x9e3779b97f4a7c15;
  return (int64_t)((unsigned __int128)fraction * (uint64_t)(corpus->count - length) >> 64);
}

// ---- A fresh model

// As good as normal, and quicker: the sum of the four quarters of a SplitMix64 hash, scaled to variance 1.
static float draw(uint64_t *state) {
  uint64_t z = *state += 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  z ^= z >> 31;
  int sum = (int)((z & 0xffff) + (z >> 16 & 0xffff) + (z >> 32 & 0xffff) + (z >> 48));
  return (float)(sum - 2 * 0xffff) * (sqrtf(3) / 0x10000);
}

typedef struct {
  tx_program *program;
  uint64_t random;
  float *next; // room for the values
} initialiser;

static void add_tensor(initialiser *model, const char *name, int rank, const int64_t *shape, float mean,
                       float deviation) {
  check(model->program, tx_bind(model->program, name, TX_HOST, TX_F32, rank, shape, model->next));
  for (int64_t left = rank == 1 ? shape[0] : shape[0] * shape[1]; left > 0; left--)
    *model->next++ = mean + deviation * draw(&model->random);
}

// With no rows it is a norm.
static void add_layer(initialiser *model, const char *name, int64_t rows, int64_t columns, float deviation) {
  string weight = formatted("model.%s.weight", name);
  if (rows)
    add_tensor(model, weight.text, 2, (int64_t[]){rows, columns}, 0, deviation);
  else
    add_tensor(model, weight.text, 1, &columns, 1, 0);
  add_tensor(model, formatted("model.%s.bias", name).text, 1, &columns, 0, 0);
}

// Binds GPT-2's own initialisation, and gives the memory that holds it.
static float *bind_fresh_model(tx_program *program, const request *request) {
  int64_t width = request->width;
  double count = (double)width * (2.0 + request->vocabulary + request->positions +
                                  request->layers * (12 * (double)width + 13));
  float *values = allocate((size_t)fmin(count, 1e18), sizeof *values);
  float deviation = 0.02f, residual = deviation / sqrtf(2 * (float)request->layers);
  initialiser model = {program, (uint64_t)request->seed, values};
  add_tensor(&model, "model.wte.weight", 2, (int64_t[]){request->vocabulary, width}, 0, deviation);
  add_tensor(&model, "model.wpe.weight", 2, (int64_t[]){request->positions, width}, 0, deviation);
  for (int l = 0; l < request->layers; l++) {
    add_layer(&model, formatted("h.%d.ln_1", l).text, 0, width, 0);
    add_layer(&model, formatted("h.%d.attn.c_attn", l).text, width, 3 * width, deviation);
    add_layer(&model, formatted("h.%d.attn.c_proj", l).text, width, width, residual);
    add_layer(&model, formatted("h.%d.ln_2", l).text, 0, width, 0);
    add_layer(&model, formatted("h.%d.mlp.c_fc", l).text, width, 4 * width, deviation);
    add_layer(&model, formatted("h.%d.mlp.c_proj", l).text, 4 * width, width, residual);
  }
  add_layer(&model, "ln_f", 0, width, 0);
  return values;
}

static char *fresh_config(const request *request) {
  return strdup(formatted("{\"model_type\": \"gpt2\", \"n_layer\": %d, \"n_embd\": %d, \"n_head\": %d, "
                          "\"n_positions\": %d, \"vocab_size\": %d}\n",
                          request->layers, request->width, request->heads, request->positions,
                          request->vocabulary)
                    .text);
}

// ---- Checkpoints
//
// FOLDER/step-N is a checkpoint as transformers writes one. Its folder `resume` has the other states, the
// options, and the program with its kernels, since a tuner that chose anew might round differently.

static const char *const resumed_states[] = {"m", "v", "step"};

typedef struct {
  const request *request;
  corpus corpus;
  tx_program *program;
  char *config;              // the text of config.json, or NULL
  int32_t *tokens, *targets; // of the next batch
  uint16_t *sequence;
  float *fresh_model; // which the program borrows
  int64_t length, vocabulary;
  int32_t step, reported_step, saved_step;
  double reported_at;
  int folder; // its descriptor, on rank 0
} trainer;

// Gives NULL if there is no such file.
static char *read_text(const char *path) {
  FILE *file = fopen(path, "r");
  if (!file && errno == ENOENT)
    return NULL;
  char *text = NULL;
  size_t room = 0;
  check_system(!file || getdelim(&text, &room, '\0', file) < 0 || fclose(file), "read", path);
  return text;
}

static void write_text(const char *path, const char *text) {
  FILE *file = fopen(path, "w");
  check_system(!file || fputs(text, file) < 0 || fclose(file), "write", path);
}

static void make_folder(const char *path) {
  check_system(mkdir(path, 0777) && errno != EEXIST, "create", path);
}

// What decides a run's values, apart from its checkpoint.
static string recipe(const trainer *trainer) {
  const request *r = trainer->request;
  return formatted("--batch %d --length %" PRId64
                   " --accumulate %d --steps %d --warmup %d --rate %g --decay %g "
                   "--clip %g, on %" PRId64 " tokens",
                   r->batch, trainer->length, r->accumulate, r->steps, r->warmup, r->rate, r->decay, r->clip,
                   trainer->corpus.count);
}

// It gets its name only when all of it is on the disk.
static void finish_checkpoint(const trainer *trainer, const char *draft) {
  string whole = formatted("%s/step-%d", trainer->request->folder, trainer->step);
  write_text(formatted("%s/resume/options.txt", draft).text, recipe(trainer).text);
  string config = formatted("%s/config.json", draft);
  if (trainer->config)
    write_text(config.text, trainer->config);
  else
    remove(config.text); // that of a draft which another run left
  check_system(syncfs(trainer->folder) || rename(draft, whole.text), "write", whole.text);
  say(stderr, "saved %s\n", whole.text);
}

static void save_checkpoint(const trainer *trainer) {
  tx_program *program = trainer->program;
  string draft = formatted("%s/draft", trainer->request->folder), resume = formatted("%s/resume", draft.text);
  if (own_rank == 0) {
    make_folder(draft.text);
    make_folder(resume.text);
  }
  check(program, tx_write_file(program, "model", formatted("%s/model.safetensors", draft.text).text));
  for (int k = 0; k < COUNT(resumed_states); k++)
    check(program, tx_write_file(program, resumed_states[k],
                                 formatted("%s/%s.safetensors", resume.text, resumed_states[k]).text));
  check(program, tx_save(program, formatted("%s/program.txp", resume.text).text));
  if (own_rank == 0)
    finish_checkpoint(trainer, draft.text);
}

// The lock lasts as long as the process.
static int claim_folder(const char *path) {
  int descriptor = open(path, O_RDONLY | O_DIRECTORY);
  check_system(descriptor < 0, "open", path);
  if (flock(descriptor, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK)
    leave(EXIT_FAILURE, "another run is writing to %s", path);
  return descriptor;
}

// Gives 0 if there is no checkpoint.
static int last_saved_step(const char *path) {
  DIR *folder = opendir(path);
  check_system(!folder, "open", path);
  int last = 0;
  for (const struct dirent *entry; (entry = readdir(folder));) {
    int step, end = 0;
    if (sscanf(entry->d_name, "step-%9d%n", &step, &end) == 1 && !entry->d_name[end] && step > last)
      last = step;
  }
  closedir(folder);
  return last;
}

// ---- Starting

static void open_program(trainer *trainer, const char *path) {
  tx_status status = tx_compile_file(path, &trainer->request->options, &trainer->program);
  check(trainer->program,
        status || tx_join_launcher(trainer->program) || tx_rank(trainer->program, &own_rank, &ranks));
  if (own_rank == 0)
    trainer->folder = claim_folder(trainer->request->folder);
}

static void define_size(tx_program *program, const char *name, int value) {
  check(program, tx_define(program, name, formatted("%d", value).text));
}

// The checkpoint is a folder or a file in one.
static void bind_model(trainer *trainer, const char *checkpoint) {
  check(trainer->program, tx_bind_file(trainer->program, "model", checkpoint));
  struct stat facts;
  check_system(stat(checkpoint, &facts), "read", checkpoint);
  const char *slash = strrchr(checkpoint, '/');
  string config = S_ISDIR(facts.st_mode)
                      ? formatted("%s/config.json", checkpoint)
                      : formatted("%.*sconfig.json", slash ? (int)(slash + 1 - checkpoint) : 0, checkpoint);
  trainer->config = read_text(config.text);
}

static void resume(trainer *trainer, const char *checkpoint) {
  open_program(trainer, formatted("%s/resume/program.txp", checkpoint).text);
  say(stderr, "resuming from %s, with the program that it holds\n", checkpoint);
  bind_model(trainer, checkpoint);
  for (int k = 0; k < COUNT(resumed_states); k++)
    check(trainer->program,
          tx_bind_file(trainer->program, resumed_states[k],
                       formatted("%s/resume/%s.safetensors", checkpoint, resumed_states[k]).text));
}

static void warn_of_other_options(const trainer *trainer, const char *checkpoint) {
  char *before = read_text(formatted("%s/resume/options.txt", checkpoint).text);
  string now = recipe(trainer);
  if (before && strcmp(before, now.text) != 0)
    say(stderr, "warning: the run had   %s\n         but now has   %s\n", before, now.text);
  free(before);
}

static void begin(trainer *trainer) {
  const request *request = trainer->request;
  open_program(trainer, request->program);
  if (request->from) {
    bind_model(trainer, request->from);
    return;
  }
  trainer->config = fresh_config(request);
  define_size(trainer->program, "L", request->layers);
  define_size(trainer->program, "E", request->width / request->heads);
  trainer->fresh_model = bind_fresh_model(trainer->program, request);
}

static void define_sizes(tx_program *program, const request *request) {
  for (int k = 0; k < request->definition_count; k++) {
    char *name = request->definitions[k], *equals = strchr(name, '=');
    if (!equals)
      leave(MISUSE, "-D takes NAME=VALUE, not `%s`", name);
    *equals = '\0';
    if (strcmp(name, "B") == 0 || strcmp(name, "PARTS") == 0)
      leave(MISUSE, "set B with --batch, and PARTS with --accumulate");
    check(program, tx_define(program, name, equals + 1));
  }
  define_size(program, "B", request->batch);
  define_size(program, "PARTS", request->accumulate);
  if (request->length)
    define_size(program, "T", request->length);
}

// The model decides the vocabulary, and unless it is given, the length.
static void find_sizes(trainer *trainer) {
  tx_program *program = trainer->program;
  tx_info info = {.size = sizeof info};
  int results, inputs;
  check(program, tx_output_count(program, &results) || tx_input_count(program, &inputs));
  for (int k = 0; k < results + inputs; k++) {
    check(program,
          k < results ? tx_output_info(program, k, &info) : tx_input_info(program, k - results, &info));
    if (strstr(info.name, ".wte.weight") && info.rank == 2)
      trainer->vocabulary = info.whole_shape[0];
    if (strcmp(info.name, "tokens") == 0 && info.rank == 2)
      trainer->length = info.shape[1];
  }
  if (!trainer->vocabulary || !trainer->length)
    leave(EXIT_FAILURE, "%s does not train a GPT-2 on `tokens`", trainer->request->program);
  if (trainer->corpus.count <= trainer->length)
    leave(EXIT_FAILURE, "%s has %" PRId64 " tokens, but a sequence needs %" PRId64 "; see --length",
          trainer->corpus.path, trainer->corpus.count, trainer->length + 1);
}

// Every rank reads the whole batch, so that all stop at a bad token, and binds its own block of it.
static void bind_inputs(trainer *trainer) {
  const request *request = trainer->request;
  tx_program *program = trainer->program;
  int64_t shape[] = {request->batch / ranks, trainer->length}, own = own_rank * shape[0] * shape[1];
  trainer->tokens = allocate((size_t)(request->batch * trainer->length), sizeof *trainer->tokens);
  trainer->targets = allocate((size_t)(request->batch * trainer->length), sizeof *trainer->targets);
  trainer->sequence = allocate((size_t)trainer->length + 1, sizeof *trainer->sequence);
  check(program, tx_bind(program, "tokens", TX_HOST, TX_I32, 2, shape, trainer->tokens + own) ||
                     tx_bind(program, "targets", TX_HOST, TX_I32, 2, shape, trainer->targets + own) ||
                     tx_bind(program, "steps", TX_HOST, TX_I32, 0, NULL, &request->steps) ||
                     tx_bind(program, "warmup", TX_HOST, TX_I32, 0, NULL, &request->warmup) ||
                     tx_bind(program, "peak_rate", TX_HOST, TX_F32, 0, NULL, &request->rate) ||
                     tx_bind(program, "decay", TX_HOST, TX_F32, 0, NULL, &request->decay) ||
                     tx_bind(program, "clip", TX_HOST, TX_F32, 0, NULL, &request->clip));
}

static void start(trainer *trainer) {
  double began = seconds();
  int saved_step = last_saved_step(trainer->request->folder);
  string checkpoint = formatted("%s/step-%d", trainer->request->folder, saved_step);
  if (saved_step)
    resume(trainer, checkpoint.text);
  else
    begin(trainer);
  tx_program *program = trainer->program;
  define_sizes(program, trainer->request);
  find_sizes(trainer);
  if (saved_step)
    warn_of_other_options(trainer, checkpoint.text);
  bind_inputs(trainer);
  check(program, tx_prepare(program) || tx_fetch(program, "step", &trainer->step, sizeof trainer->step));
  say(stderr, "ready on %s in %.2f s\n", ranks > 1 ? formatted("%d GPUs", ranks).text : tx_device(program),
      seconds() - began);
}

// ---- Training

static volatile sig_atomic_t interrupted;

static void interrupt(int signal) { interrupted = signal; }

// Gives false, and says why, if the file is at fault.
static bool read_sequence(trainer *trainer, uint64_t number, int32_t *tokens, int32_t *targets) {
  const corpus *corpus = &trainer->corpus;
  int64_t first = start_of_sequence(corpus, number, trainer->length), bytes = 2 * (trainer->length + 1);
  ssize_t got = pread(corpus->descriptor, trainer->sequence, (size_t)bytes, corpus->start + 2 * first);
  if (got != bytes) {
    fprintf(stderr, "train: cannot read %s: %s\n", corpus->path, got < 0 ? strerror(errno) : "it has shrunk");
    return false;
  }
  for (int64_t t = 0; t <= trainer->length; t++)
    if (trainer->sequence[t] >= trainer->vocabulary) {
      fprintf(stderr,
              "train: token %" PRId64 " of %s is %d, but the model's vocabulary has only %" PRId64 "\n",
              first + t, corpus->path, trainer->sequence[t], trainer->vocabulary);
      return false;
    }
  for (int64_t t = 0; t < trainer->length; t++) {
    tokens[t] = trainer->sequence[t];
    targets[t] = trainer->sequence[t + 1];
  }
  return true;
}

// A launch starts the copy of its batch and returns. So the next batch is read and copied while the GPU
// works on this one, and the host waits only to report or to save. Gives false if a batch cannot be read.
static bool launch_step(trainer *trainer) {
  const request *request = trainer->request;
  uint64_t number = (uint64_t)trainer->step * (uint64_t)request->accumulate * (uint64_t)request->batch;
  for (int part = 0; part < request->accumulate; part++) {
    for (int64_t at = 0; at < request->batch * trainer->length; at += trainer->length)
      if (!read_sequence(trainer, number++, trainer->tokens + at, trainer->targets + at))
        return false;
    check(trainer->program, tx_launch(trainer->program, NULL));
  }
  trainer->step++;
  return true;
}

// Waits for the steps that have been launched since the last report.
static void report(trainer *trainer) {
  const request *request = trainer->request;
  tx_program *program = trainer->program;
  if (trainer->step == trainer->reported_step)
    return;
  float loss, norm;
  check(program, tx_fetch(program, "loss", &loss, sizeof loss) ||
                     tx_fetch(program, "gradient_norm", &norm, sizeof norm));
  double each = (seconds() - trainer->reported_at) / (trainer->step - trainer->reported_step);
  double tokens = (double)request->accumulate * request->batch * (double)trainer->length;
  say(stdout, "step %d/%d: loss %.6f, gradient norm %.4f, %.2f ms, %.0f tokens/s\n", trainer->step,
      request->steps, loss, norm, 1e3 * each, tokens / each);
  if (!isfinite(loss) || !isfinite(norm))
    leave(EXIT_FAILURE, "training has diverged, so this step is not saved; try a lower --rate");
  trainer->reported_step = trainer->step;
  trainer->reported_at = seconds();
}

static void report_and_save(trainer *trainer) {
  report(trainer);
  if (trainer->request->save && trainer->step > trainer->saved_step)
    save_checkpoint(trainer);
  trainer->saved_step = trainer->step;
  trainer->reported_at = seconds();
}

// However it ends, the steps that are done are saved.
static void train(trainer *trainer) {
  const request *request = trainer->request;
  trainer->reported_step = trainer->saved_step = trainer->step;
  trainer->reported_at = seconds();
  while (trainer->step < request->steps && !interrupted && launch_step(trainer))
    if (request->save && trainer->step % request->save == 0)
      report_and_save(trainer);
    else if (trainer->step % request->report == 0)
      report(trainer);
  report_and_save(trainer);
}

// The first signal ends the run with a checkpoint, and a second ends it at once. Several ranks would get it
// at different steps, so it ends them at once.
static void catch_signals(void) {
  struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
  sigaction(SIGINT, &action, NULL);
  sigaction(SIGTERM, &action, NULL);
}

// A fresh model has no config.json, and its sizes are defined instead.
static void print_note(void *user, const char *text) {
  const request *request = user;
  if (request->from || !strstr(text, "every setting has the program's default"))
    say(stderr, "%s\n", text);
}

int main(int count, char **words) {
  request request = {.options = {.size = sizeof(tx_options), .note = print_note, .user = &request},
                     NUMBERS(AS_DEFAULT)};
  parse(&request, count, words);
  trainer trainer = {&request, .corpus = open_corpus(request.tokens)};
  make_folder(request.folder);
  start(&trainer);
  if (ranks == 1)
    catch_signals();
  train(&trainer);
  tx_free(trainer.program);
  free(trainer.fresh_model);
  free(trainer.tokens);
  free(trainer.targets);
  free(trainer.sequence);
  free(trainer.config);
  free(request.definitions);
  return trainer.step >= request.steps ? EXIT_SUCCESS : interrupted ? 128 + interrupted : EXIT_FAILURE;
}
