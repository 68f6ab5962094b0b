// Serves many users with serve.tx: continuous batching over a paged cache. Build with: cc serve.c -ltx
//
// Each round takes one chunk of one prompt, and then one token for every text that is past its prompt. A
// request gets all the pages that it may need when it is admitted, so none is ever evicted.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE // for clock_gettime
#endif
#include <errno.h>
#include <float.h>
#include <getopt.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tx.h>
#include <unistd.h>

static const char usage[] =
    "usage: serve [OPTION]... PROGRAM CHECKPOINT < REQUESTS\n"
    "  -D NAME=VALUE       sets a size or a type of the program\n"
    "  --users N           the most texts at once; the default is 64\n"
    "  --chunk N           the most tokens of a prompt in one step; the default is 512\n"
    "  --context N         the most tokens of one text; the default is 4096\n"
    "  --cache N           the tokens that the cache holds; the default is 65536\n"
    "  --device DEVICE     auto, cuda, cuda:N or cpu\n"
    "  --tune LEVEL        quick, off or full\n"
    "A request is a line of token ids, and of any of these settings, shown with their defaults:\n"
    "  count=20 stop=-1 temperature=0 top_k=0 top_p=1 seed=0\n"
    "Its answer is a line with the request's line number, a colon, and the new tokens or an error.\n"
    "example: echo 2705 28 827 28 1296 28 count=8 | serve examples/serve.tx smollm2\n";

enum { MISUSE = 2, PAGE = 16, READ_BYTES = 1 << 16, MOST_WAITING = 4096 };

typedef struct {
  tx_options options;
  const char *program, *checkpoint;
  char **definitions;
  int definition_count;
  int32_t users, chunk, context, cache;
} command_line;

typedef struct request {
  struct request *next; // while it waits
  long number;
  double arrival;
  int32_t count, stop, top_k, seed;
  float temperature, top_p;
  int32_t *tokens; // the prompt, and then those that were drawn
  int32_t prompt_length, length, cached;
  int32_t *pages, page_count;
} request;

// The program's inputs and its output, each with a row for every text of a step.
typedef struct {
  int32_t *tokens, *pos, *pages, *top_k, *seed, *drawn;
  float *temperature, *top_p;
} batch;

typedef struct {
  char *text; // what has been read after the last whole line
  size_t length;
  long lines;
  bool has_ended;
} reader;

typedef struct {
  long answered, refused, started, prompt_tokens, decoded_tokens;
  double prompt_seconds, decoding_seconds, waited_seconds, longest_wait;
} statistics;

typedef struct {
  tx_program *program;
  int32_t users, chunk, longest, pool, vocabulary; // `longest` and `pool` count pages
  reader input;
  request *waiting, **last_waiting;
  request **active, **decoding; // in the order of their arrival
  int32_t waiting_count, active_count;
  int32_t *free_pages, free_count;
  batch batch;
  statistics statistics;
} server;

static void *resize(void *memory, size_t count, size_t size) {
  memory = realloc(memory, count * size + 1);
  if (!memory) {
    perror("serve");
    exit(EXIT_FAILURE);
  }
  return memory;
}

static void *allocate(size_t count, size_t size) {
  return memset(resize(NULL, count, size), 0, count * size);
}

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int32_t smaller(int32_t a, int32_t b) { return a < b ? a : b; }
static int64_t pages_for(int64_t tokens) { return (tokens + PAGE - 1) / PAGE; }

static bool read_integer(const char *text, int32_t least, int32_t most, int32_t *value) {
  char *end;
  long long number = strtoll(text, &end, 10);
  *value = (int32_t)number;
  return end != text && !*end && number >= least && number <= most;
}

static bool read_real(const char *text, float most, float *value) {
  char *end;
  *value = strtof(text, &end);
  return end != text && !*end && *value >= 0 && *value <= most;
}

// ---- The command line

static _Noreturn void refuse(const char *text, const char *expected) {
  fprintf(stderr, "serve: `%s` is not %s\n", text, expected);
  exit(MISUSE);
}

static int32_t parse_count(const char *text) {
  int32_t value;
  if (!read_integer(text, 1, 1 << 30, &value))
    refuse(text, "a whole number from 1 to 1073741824");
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

static _Noreturn void leave_with_usage(int status) {
  fputs(usage, status ? stderr : stdout);
  exit(status);
}

static void parse(command_line *line, int count, char **words) {
  static const struct option known[] = {
      {"users", required_argument, NULL, 'b'},   {"chunk", required_argument, NULL, 't'},
      {"context", required_argument, NULL, 's'}, {"cache", required_argument, NULL, 'c'},
      {"device", required_argument, NULL, 'd'},  {"tune", required_argument, NULL, 'u'},
      {"help", no_argument, NULL, 'h'},          {0}};
  line->definitions = allocate((size_t)count, sizeof *line->definitions);
  for (int option; (option = getopt_long(count, words, "D:", known, NULL)) != -1;)
    switch (option) {
    case 'D': line->definitions[line->definition_count++] = optarg; break;
    case 'b': line->users = parse_count(optarg); break;
    case 't': line->chunk = parse_count(optarg); break;
    case 's': line->context = parse_count(optarg); break;
    case 'c': line->cache = parse_count(optarg); break;
    case 'd': line->options.device = optarg; break;
    case 'u': line->options.tune = parse_tune(optarg); break;
    default: leave_with_usage(option == 'h' ? EXIT_SUCCESS : MISUSE);
    }
  if (count - optind != 2)
    leave_with_usage(count == 1 ? EXIT_SUCCESS : MISUSE);
  line->program = words[optind];
  line->checkpoint = words[optind + 1];
}

// ---- Requests

static void free_request(request *request) {
  free(request->tokens);
  free(request->pages);
  free(request);
}

static const char *value_of(const char *word, const char *key) {
  return strncmp(word, key, strlen(key)) == 0 ? word + strlen(key) : NULL;
}

// Gives what the word should have been, or NULL. A token beyond the vocabulary would fail its whole batch.
static const char *take_word(const server *server, request *request, const char *word) {
  const char *value;
  if ((value = value_of(word, "count=")))
    return read_integer(value, 1, INT32_MAX, &request->count) ? NULL : "a count of 1 or more";
  if ((value = value_of(word, "stop=")))
    return read_integer(value, -1, server->vocabulary - 1, &request->stop) ? NULL : "a token, or -1";
  if ((value = value_of(word, "temperature=")))
    return read_real(value, FLT_MAX, &request->temperature) ? NULL : "a temperature of 0 or more";
  if ((value = value_of(word, "top_k=")))
    return read_integer(value, 0, INT32_MAX, &request->top_k) ? NULL : "a count of 0 or more";
  if ((value = value_of(word, "top_p=")))
    return read_real(value, 1, &request->top_p) ? NULL : "a probability from 0 to 1";
  if ((value = value_of(word, "seed=")))
    return read_integer(value, 0, INT32_MAX, &request->seed) ? NULL : "a seed from 0 to 2147483647";
  bool is_token = read_integer(word, 0, server->vocabulary - 1, &request->tokens[request->length++]);
  return is_token ? NULL : "a setting, or a token of this model";
}

// Answers with an error unless the line is a request that fits the cache when it is empty.
static bool parse_request(const server *server, request *request, char *line) {
  static const char separators[] = " \t\r,";
  request->tokens = allocate(strlen(line) / 2 + 1, sizeof *request->tokens);
  for (char *word = strtok(line, separators); word; word = strtok(NULL, separators)) {
    const char *expected = take_word(server, request, word);
    if (expected) {
      printf("%ld: error: `%.40s` is not %s\n", request->number, word, expected);
      return false;
    }
  }
  request->prompt_length = request->length;
  long long needed = (long long)request->length + request->count - 1; // the last token is never cached
  int32_t room = PAGE * smaller(server->longest, server->pool);
  if (request->length == 0)
    printf("%ld: error: there is no prompt\n", request->number);
  else if (needed > room)
    printf("%ld: error: it needs room for %lld tokens, and %s allows %d\n", request->number, needed,
           server->longest <= server->pool ? "--context" : "--cache", room);
  request->page_count = (int32_t)pages_for(needed);
  return request->length > 0 && needed <= room;
}

static void take_line(server *server, char *line) {
  long number = ++server->input.lines;
  line += number == 1 && value_of(line, "\xef\xbb\xbf") ? 3 : 0; // a byte-order mark
  if (!line[strspn(line, " \t\r")])
    return;
  request *new = allocate(1, sizeof *new);
  *new = (request){.number = number, .arrival = seconds(), .count = 20, .stop = -1, .top_p = 1};
  if (parse_request(server, new, line)) {
    *server->last_waiting = new;
    server->last_waiting = &new->next;
    server->waiting_count++;
  } else {
    server->statistics.refused++;
    free_request(new);
  }
}

// A zero byte would hide the rest of its line, so it becomes a character that is refused.
static void take_lines(server *server, size_t added) {
  reader *input = &server->input;
  char *line = input->text, *end = input->text + input->length + added;
  for (char *at = end - added; at < end; at++)
    if (*at == '\n') {
      *at = '\0';
      take_line(server, line);
      line = at + 1;
    } else if (*at == '\0') {
      *at = '?';
    }
  input->length = (size_t)(end - line);
  memmove(input->text, line, input->length);
}

// It waits for input only while there is nothing else to do. A fast writer gets one read for each round, and
// is held back by its pipe while the queue is long.
static void read_requests(server *server) {
  reader *input = &server->input;
  struct pollfd source = {STDIN_FILENO, POLLIN, 0};
  if (input->has_ended || server->waiting_count >= MOST_WAITING ||
      poll(&source, 1, server->active_count || server->waiting ? 0 : -1) <= 0)
    return;
  input->text = resize(input->text, input->length + READ_BYTES, 1);
  ssize_t added = read(STDIN_FILENO, input->text + input->length, READ_BYTES);
  if (added < 0) {
    fprintf(stderr, "serve: cannot read the requests: %s\n", strerror(errno));
    exit(EXIT_FAILURE);
  }
  input->has_ended = added == 0;
  if (input->has_ended) // the last line may lack its end
    input->text[input->length + (size_t)added++] = '\n';
  take_lines(server, (size_t)added);
  fflush(stdout);
}

// ---- The cache

// In their order, so that short requests cannot keep a long one waiting for ever.
static void admit(server *server) {
  request *first;
  while ((first = server->waiting) && server->active_count < server->users &&
         first->page_count <= server->free_count) {
    if (!(server->waiting = first->next))
      server->last_waiting = &server->waiting;
    server->waiting_count--;
    first->tokens =
        resize(first->tokens, (size_t)first->length + (size_t)first->count, sizeof *first->tokens);
    first->pages = allocate((size_t)first->page_count, sizeof *first->pages);
    for (int k = 0; k < first->page_count; k++)
      first->pages[k] = server->free_pages[--server->free_count];
    server->active[server->active_count++] = first;
  }
}

static bool is_finished(const request *request) {
  int32_t drawn = request->length - request->prompt_length;
  return drawn == request->count || (drawn > 0 && request->tokens[request->length - 1] == request->stop);
}

static void answer(server *server, request *request) {
  printf("%ld:", request->number);
  for (int k = request->prompt_length; k < request->length; k++)
    printf(" %d", request->tokens[k]);
  putchar('\n');
  fflush(stdout);
  for (int k = 0; k < request->page_count; k++)
    server->free_pages[server->free_count++] = request->pages[k];
  server->statistics.answered++;
  free_request(request);
}

static void retire(server *server) {
  int kept = 0;
  for (int k = 0; k < server->active_count; k++)
    if (is_finished(server->active[k]))
      answer(server, server->active[k]);
    else
      server->active[kept++] = server->active[k];
  server->active_count = kept;
}

// ---- The model. Each function gives true if it failed, and tx_message then says why.

static bool bind_rows(const server *server, const char *name, tx_dtype type, int64_t rows, int64_t columns,
                      const void *data) {
  return tx_bind(server->program, name, TX_HOST, type, 2, (int64_t[]){rows, columns}, data);
}

// The shapes set the bounded sizes B and T. The weights and the cache stay on the GPU when those change.
static bool bind_batch(const server *server, int64_t texts, int64_t length) {
  const batch *batch = &server->batch;
  return bind_rows(server, "tokens", TX_I32, texts, length, batch->tokens) ||
         tx_bind(server->program, "pos", TX_HOST, TX_I32, 1, &texts, batch->pos) ||
         bind_rows(server, "pages", TX_I32, texts, server->longest, batch->pages) ||
         bind_rows(server, "temperature", TX_F32, texts, 1, batch->temperature) ||
         bind_rows(server, "top_p", TX_F32, texts, 1, batch->top_p) ||
         bind_rows(server, "top_k", TX_I32, texts, 1, batch->top_k) ||
         bind_rows(server, "seed", TX_I32, texts, 1, batch->seed);
}

static void fill_row(const server *server, size_t row, const request *request, size_t length) {
  const batch *batch = &server->batch;
  memcpy(batch->tokens + row * length, request->tokens + request->cached, length * sizeof(int32_t));
  memcpy(batch->pages + row * (size_t)server->longest, request->pages,
         (size_t)request->page_count * sizeof(int32_t));
  batch->pos[row] = request->cached;
  batch->temperature[row] = request->temperature;
  batch->top_p[row] = request->top_p;
  batch->top_k[row] = request->top_k;
  batch->seed[row] = request->seed;
}

// Adds `length` tokens of each text to the cache. One that has no more gets the token that is drawn.
static bool step(server *server, request **texts, int count, int32_t length, double *account) {
  double began = seconds();
  for (int k = 0; k < count; k++)
    fill_row(server, (size_t)k, texts[k], (size_t)length);
  if (bind_batch(server, count, length) || tx_run(server->program))
    return true;
  for (int k = 0; k < count; k++)
    if ((texts[k]->cached += length) == texts[k]->length)
      texts[k]->tokens[texts[k]->length++] = server->batch.drawn[k];
  *account += seconds() - began;
  return false;
}

static bool is_in_prompt(const request *request) { return request->cached < request->prompt_length; }

static bool take_chunk(server *server, request *request) {
  statistics *statistics = &server->statistics;
  int32_t length = smaller(request->prompt_length - request->cached, server->chunk);
  if (step(server, &request, 1, length, &statistics->prompt_seconds))
    return true;
  statistics->prompt_tokens += length;
  if (is_in_prompt(request))
    return false;
  double waited = seconds() - request->arrival;
  statistics->started++;
  statistics->waited_seconds += waited;
  statistics->longest_wait = waited > statistics->longest_wait ? waited : statistics->longest_wait;
  return false;
}

static bool prefill(server *server) {
  for (int k = 0; k < server->active_count; k++)
    if (is_in_prompt(server->active[k]))
      return take_chunk(server, server->active[k]);
  return false;
}

static bool decode(server *server) {
  int count = 0;
  for (int k = 0; k < server->active_count; k++)
    if (!is_in_prompt(server->active[k]) && !is_finished(server->active[k]))
      server->decoding[count++] = server->active[k];
  server->statistics.decoded_tokens += count;
  return count > 0 && step(server, server->decoding, count, 1, &server->statistics.decoding_seconds);
}

static bool serve(server *server) {
  while (!server->input.has_ended || server->waiting || server->active_count) {
    read_requests(server);
    admit(server);
    if (prefill(server) || decode(server))
      return true;
    retire(server);
  }
  return false;
}

// ---- Starting and ending

static void open_server(server *server, const command_line *line) {
  server->pool = (int32_t)pages_for(line->cache);
  server->longest = (int32_t)pages_for(line->context);
  server->users = smaller(line->users, server->pool);
  server->chunk = smaller(line->chunk, PAGE * smaller(server->longest, server->pool));
  server->last_waiting = &server->waiting;
  size_t users = (size_t)server->users;
  server->active = allocate(users, sizeof(request *));
  server->decoding = allocate(users, sizeof(request *));
  server->free_pages = allocate((size_t)server->pool, sizeof(int32_t));
  for (int page = server->pool - 1; page >= 0; page--)
    server->free_pages[server->free_count++] = page;
  server->batch = (batch){.tokens = allocate(users + (size_t)server->chunk, sizeof(int32_t)),
                          .pos = allocate(users, sizeof(int32_t)),
                          .pages = allocate(users * (size_t)server->longest, sizeof(int32_t)),
                          .top_k = allocate(users, sizeof(int32_t)),
                          .seed = allocate(users, sizeof(int32_t)),
                          .drawn = allocate(users, sizeof(int32_t)),
                          .temperature = allocate(users, sizeof(float)),
                          .top_p = allocate(users, sizeof(float))};
}

static void close_server(server *server) {
  for (request *next; server->waiting; server->waiting = next) {
    next = server->waiting->next;
    free_request(server->waiting);
  }
  for (int k = 0; k < server->active_count; k++)
    free_request(server->active[k]);
  const batch *batch = &server->batch;
  void *memory[] = {server->input.text, server->active, server->decoding, server->free_pages,
                    batch->tokens,      batch->pos,     batch->pages,     batch->top_k,
                    batch->seed,        batch->drawn,   batch->top_p,     batch->temperature};
  tx_free(server->program);
  for (size_t k = 0; k < sizeof memory / sizeof *memory; k++)
    free(memory[k]);
}

static bool define_size(const server *server, const char *name, int32_t value) {
  char text[16];
  snprintf(text, sizeof text, "%d", value);
  return tx_define(server->program, name, text);
}

static bool define(const server *server, const command_line *line) {
  for (int k = 0; k < line->definition_count; k++) {
    char *equals = strchr(line->definitions[k], '=');
    if (!equals)
      refuse(line->definitions[k], "NAME=VALUE");
    *equals = '\0';
    if (tx_define(server->program, line->definitions[k], equals + 1))
      return true;
  }
  return define_size(server, "USERS", server->users) || define_size(server, "CHUNK", server->chunk) ||
         define_size(server, "POOL", server->pool) || define_size(server, "LONGEST", server->longest) ||
         define_size(server, "PAGE", PAGE);
}

// The first step at each power of two would prepare by itself, but while users wait.
static bool prepare(const server *server) {
  for (int64_t length = server->chunk; length > 1; length = (length + 1) / 2)
    if (bind_batch(server, 1, length) || tx_prepare(server->program))
      return true;
  for (int64_t texts = server->users; texts > 1; texts = (texts + 1) / 2)
    if (bind_batch(server, texts, 1) || tx_prepare(server->program))
      return true;
  return bind_batch(server, 1, 1) || tx_prepare(server->program);
}

static bool load(server *server, const command_line *line) {
  double began = seconds();
  tx_info logits = {.size = sizeof logits};
  if (tx_compile_file(line->program, &line->options, &server->program) || define(server, line) ||
      tx_bind_file(server->program, "model", line->checkpoint) ||
      tx_bind_output(server->program, "token", TX_HOST, server->batch.drawn,
                     (size_t)server->users * sizeof(int32_t)) ||
      prepare(server) || tx_output_info(server->program, 0, &logits))
    return true;
  server->vocabulary = (int32_t)logits.shape[logits.rank - 1];
  fprintf(stderr, "loaded on %s in %.2f s\n", tx_device(server->program), seconds() - began);
  return false;
}

static void report(const server *server) {
  const statistics *s = &server->statistics;
  fprintf(stderr, "answered %ld requests and refused %ld; %d of %d pages are free\n", s->answered, s->refused,
          server->free_count, server->pool);
  if (s->started)
    fprintf(stderr,
            "prefilled %ld tokens at %.1f tokens/s\n"
            "the first token took %.2f ms on average, and at most %.2f ms\n",
            s->prompt_tokens, (double)s->prompt_tokens / s->prompt_seconds,
            1e3 * s->waited_seconds / (double)s->started, 1e3 * s->longest_wait);
  if (s->decoded_tokens)
    fprintf(stderr, "decoded %ld tokens at %.1f tokens/s\n", s->decoded_tokens,
            (double)s->decoded_tokens / s->decoding_seconds);
}

static void print_note(void *user, const char *text) {
  (void)user;
  fprintf(stderr, "%s\n", text);
}

int main(int count, char **words) {
  command_line line = {.options = {.size = sizeof(tx_options), .note = print_note},
                       .users = 64,
                       .chunk = 512,
                       .context = 4096,
                       .cache = 65536};
  parse(&line, count, words);
  server server = {0};
  open_server(&server, &line);
  bool failed = load(&server, &line) || serve(&server);
  if (failed)
    fprintf(stderr, "%s\n", tx_message(server.program));
  else
    report(&server);
  close_server(&server);
  free(line.definitions);
  return failed;
}
