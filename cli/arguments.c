// One table of options drives parsing, help and suggestions. Options may not be abbreviated, since every
// abbreviation would have to keep its meaning when options are added.
#include "cli/arguments.h"
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_LIST = 12, HELP_COLUMN = 26, MOST_GPUS = 1 << 16 };

// X(option, name, value, help, heading). Choices are in the order of their enumerations.
#define OPTIONS(X)                                                                                          \
  X(INPUT, "-i", "[NAME=]VALUE",                                                                            \
    "bind an input, weight, state or group to a file or a literal;\n"                                       \
    "with no name, bind all that a .npz or .safetensors file has",                                          \
    "Data")                                                                                                 \
  X(OUTPUT, "-o", "[NAME=]FILE",                                                                            \
    "write one result, a group, or all, as .npy, .npz or .safetensors;\n"                                   \
    "or one of rank up to 2 as .csv, .tsv or .txt",                                                         \
    NULL)                                                                                                   \
  X(DEFINE, "-D", "NAME=VALUE", "set a size or a type name", NULL)                                          \
  X(DEVICE, "--device", "DEVICE", "auto (the default), cuda, cuda:N, or cpu for the reference", "Running")  \
  X(GPUS, "--gpus", "N", "run a program with a mesh on N GPUs of this host, or plan it for N", NULL)        \
  X(TIMEOUT, "--timeout", "SECONDS", "how long a rank waits for the others (default: 600)", NULL)           \
  X(CHECK, "--check", NULL, "compare each result with the reference evaluator", NULL)                       \
  X(BENCH, "--bench", NULL, "time the whole program and each kernel", NULL)                                 \
  X(TUNE, "--tune", "quick|off|full", "how long to search for schedules (default: quick)", NULL)            \
  X(STEPS, "--steps", "N", "run N times, carrying state along", NULL)                                       \
  X(SEED, "--seed", "N", "seed the random values of inputs that are not bound", NULL)                       \
  X(TF32, "--tf32", NULL, "let f32 products use TF32", NULL)                                                \
  X(MEMORY, "--memory", "SIZE",                                                                             \
    "the most GPU memory to use, such as 8GB or 512MiB;\n"                                                  \
    "values are recomputed to keep to it",                                                                  \
    NULL)                                                                                                   \
  X(JSON, "--json", NULL, "print the report, or the plan, as one JSON object", NULL)                        \
  X(SAVE, "--save", "FILE",                                                                                 \
    "compile and tune every variant into one file, and do not run;\n"                                       \
    "`tcc FILE` then runs it with no NVRTC",                                                                \
    NULL)                                                                                                   \
  X(EMIT, "--emit", "ir|plan|cuda|ptx|cubin|dot", "print that stage, or write it to -o FILE; needs no GPU", \
    "Looking inside")                                                                                       \
  X(ARCH, "--arch", "sm_NN", "the target of --emit (default: this GPU, else sm_90)", NULL)                  \
  X(SCHEDULE, "--schedule", "K", "use schedule K of every kernel, and do not tune", NULL)                   \
  X(SCHEDULES, "--schedules", NULL, "time and list every schedule of every kernel", NULL)                   \
  X(DOCTOR, "--doctor", NULL, "say which driver, NVRTC, GPU, NCCL and cache were found", "About")           \
  X(VERSION, "--version", NULL, "print the version", NULL)                                                  \
  X(HELP, "--help", NULL, "print this help", NULL)

#define AS_OPTION(option, ...) option,
#define AS_ROW(option, ...) {__VA_ARGS__},

typedef enum { OPTIONS(AS_OPTION) OPTION_COUNT } option;

static const struct { const char *name, *value, *help, *heading; } options[] = {OPTIONS(AS_ROW)};

const char *tx_help(tx_context *context) {
  tx_writer out = {.context = context};
  tx_write(&out, "usage: tcc [OPTION]... PROGRAM.tx\n\n"
                 "Compiles a tensor program, tunes it, runs it on the GPU and prints its results.\n"
                 "With no GPU it runs on the CPU. `-` reads the program from standard input.\n");
  for (int k = 0; k < OPTION_COUNT; k++) {
    if (options[k].heading)
      tx_write(&out, "\n%s:\n", options[k].heading);
    const char *form =
        tx_format(context, "  %s %s", options[k].name, options[k].value ? options[k].value : "");
    if (strlen(form) >= HELP_COLUMN) {
      tx_write(&out, "%s\n", form);
      form = "";
    }
    for (char *rest = tx_format(context, "%s", options[k].help); rest; form = "")
      tx_write(&out, "%-*s%s\n", HELP_COLUMN, form, strsep(&rest, "\n"));
  }
  tx_write(&out, "\nExamples:\n"
                 "  tcc softmax.tx -i x=x.npy -o y=y.npy\n"
                 "  tcc softmax.tx -D N=4097 --check --bench\n"
                 "  tcc gpt2.tx -i model=gpt2/ -i 'tokens=[464,3290]' -o out.safetensors\n\n"
                 "Exit status: 0 done; 1 a fault in the program or its data; 2 a wrong call;\n"
                 "3 the GPU, NVRTC or a rank failed; 4 --check failed; 70 a bug in tcc.\n"
                 "Kernels are cached in $TX_CACHE_DIR, by default $XDG_CACHE_HOME/tx or ~/.cache/tx.\n");
  return tx_written(&out);
}

const char *tx_name_list(tx_context *context, tx_names names) {
  tx_writer list = {.context = context};
  for (int k = 0; k < TX_MIN(names.count, LONGEST_LIST); k++)
    tx_write(&list, "%s`%s`", k ? ", " : "", names.items[k]);
  if (names.count > LONGEST_LIST)
    tx_write(&list, " and %d more", names.count - LONGEST_LIST);
  return tx_written(&list);
}

const char *tx_name_hint(tx_context *context, const char *wanted, tx_names names) {
  tx_speller speller = {.wanted = wanted};
  TX_EACH (name, names)
    tx_speller_offer(&speller, *name);
  if (speller.best)
    return tx_format(context, "\nhint: did you mean `%s`?", speller.best);
  return names.count ? tx_format(context, "\nhint: the choices are %s", tx_name_list(context, names)) : "";
}

static option find_option(tx_context *context, const char *name) {
  tx_speller speller = {.wanted = name};
  for (option k = 0; k < OPTION_COUNT; k++) {
    if (strcmp(name, options[k].name) == 0)
      return k;
    if (strlen(name) > 2 || strcasecmp(name, options[k].name) == 0)
      tx_speller_offer(&speller, options[k].name);
  }
  if (strcmp(name, "-h") == 0)
    return HELP;
  if (speller.best)
    TX_MISUSE(context, "unknown option `%s`\nhint: did you mean `%s`?", name, speller.best);
  TX_MISUSE(context, "unknown option `%s`\nhint: `tcc --help` lists the options", name);
}

static int parse_choice(tx_context *context, option which, const char *value) {
  tx_names choices = {0};
  char *rest = tx_format(context, "%s", options[which].value);
  for (const char *choice; (choice = strsep(&rest, "|"));) {
    if (strcmp(choice, value) == 0)
      return choices.count;
    TX_PUSH(context, choices, choice);
  }
  TX_MISUSE(context, "%s has no choice `%s`%s", options[which].name, value,
            tx_name_hint(context, value, choices));
}

static uint64_t parse_number(tx_context *context, option which, const char *value, uint64_t lowest,
                             uint64_t highest) {
  char *end;
  errno = 0;
  unsigned long long number = strtoull(value, &end, 10);
  if (!isdigit((unsigned char)value[0]) || *end || number < lowest)
    TX_MISUSE(context, "%s takes a whole number from %d up, not `%s`", options[which].name, (int)lowest,
              value);
  if (errno || number > highest)
    TX_MISUSE(context, "%s is too large for %s", value, options[which].name);
  return number;
}

// As with GNU's tools, GB is a power of 1000, while GiB and G are powers of 1024. Gives 0 for no such unit.
static double bytes_in_unit(const char *unit) {
  static const char prefixes[] = "KMGT";
  if (!*unit || strcasecmp(unit, "B") == 0)
    return 1;
  const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
  double base = strcasecmp(unit + 1, "B") == 0                ? 1000
                : !unit[1] || strcasecmp(unit + 1, "iB") == 0 ? 1024
                                                              : 0;
  return prefix ? pow(base, (double)(prefix - prefixes + 1)) : 0;
}

static size_t parse_bytes(tx_context *context, option which, const char *value) {
  size_t digits = strspn(value, "0123456789.");
  char *end;
  double bytes = strtod(value, &end) * bytes_in_unit(value + digits + strspn(value + digits, " "));
  if (end != value + digits || !(bytes >= 1))
    TX_MISUSE(context, "%s takes a size such as 8GB, 1.5GB or 512MiB, not `%s`", options[which].name, value);
  if (bytes >= 0x1p63)
    TX_MISUSE(context, "%s is too large for %s", value, options[which].name);
  return (size_t)llround(bytes);
}

// NVIDIA's suffixes are allowed, but the compiler decides which features a kernel needs.
static int parse_arch(tx_context *context, const char *value) {
  const char *digits = strncmp(value, "sm_", 3) == 0 ? value + 3 : value;
  size_t length = strspn(digits, "0123456789");
  const char *suffix = digits + length;
  if (length < 2 || length > 3 || (*suffix && strcmp(suffix, "a") != 0 && strcmp(suffix, "f") != 0))
    TX_MISUSE(context, "--arch takes a name such as sm_90, not `%s`", value);
  int arch = (int)strtol(digits, NULL, 10);
  if (arch < TX_OLDEST_ARCH)
    TX_MISUSE(context, "%s is too old: the oldest target is sm_%d", value, TX_OLDEST_ARCH);
  return arch;
}

// A name has no slash, so `./a=b.npz` is a path.
static tx_assignment parse_assignment(tx_context *context, option which, const char *text) {
  size_t length = strcspn(text, "=/");
  bool named = text[length] == '=';
  if (named ? length == 0 || !text[length + 1] : which == DEFINE || !text[0])
    TX_MISUSE(context, "%s takes %s, not `%s`", options[which].name, options[which].value, text);
  if (!named && which == INPUT && tx_file_format_of(text) == TX_FORMAT_NPY)
    TX_MISUSE(context, "a .npy file does not name its tensor\nhint: write `-i NAME=%s`", text);
  return named ? (tx_assignment){tx_copy_text(context, text, length), text + length + 1}
               : (tx_assignment){NULL, text};
}

static void apply(tx_context *context, tx_arguments *parsed, option which, const char *value) {
  switch (which) {
  case INPUT: TX_PUSH(context, parsed->inputs, parse_assignment(context, which, value)); break;
  case OUTPUT: TX_PUSH(context, parsed->outputs, parse_assignment(context, which, value)); break;
  case DEFINE: TX_PUSH(context, parsed->definitions, parse_assignment(context, which, value)); break;
  case DEVICE: parsed->device = value; break;
  case GPUS: parsed->gpus = (int)parse_number(context, which, value, 1, MOST_GPUS); break;
  case TIMEOUT: parsed->timeout = (int)parse_number(context, which, value, 1, INT_MAX); break;
  case CHECK: parsed->check = true; break;
  case BENCH: parsed->bench = true; break;
  case TUNE: parsed->tune = (tx_tune)parse_choice(context, which, value); break;
  case STEPS: parsed->steps = (int64_t)parse_number(context, which, value, 1, INT64_MAX); break;
  case SEED: parsed->seed = parse_number(context, which, value, 0, UINT64_MAX); break;
  case TF32: parsed->tf32 = true; break;
  case MEMORY: parsed->memory_limit = parse_bytes(context, which, value); break;
  case JSON: parsed->json = true; break;
  case SAVE: parsed->save = value; break;
  case EMIT: parsed->emit = (tx_emit)parse_choice(context, which, value); break;
  case ARCH: parsed->arch = parse_arch(context, value); break;
  case SCHEDULE: parsed->schedule = (int)parse_number(context, which, value, 0, INT_MAX); break;
  case SCHEDULES: parsed->schedules = true; break;
  default: break;
  }
}

// A value is joined to its option, as in `-DN=3` and `--steps=3`, or is the next word.
static option take_option(tx_context *context, tx_arguments *parsed, char *const *words, int *at) {
  const char *word = words[*at];
  bool is_short = strchr("ioD", word[1]);
  size_t length = is_short ? 2 : strcspn(word, "=");
  option which = find_option(context, tx_copy_text(context, word, length));
  const char *value = word + length + (!is_short && word[length]);
  if (word[length] && !options[which].value)
    TX_MISUSE(context, "%s takes no value", options[which].name);
  if (!word[length] && options[which].value) {
    if (!words[++*at])
      TX_MISUSE(context, "%s needs a value: %s", options[which].name, options[which].value);
    value = words[*at];
  }
  apply(context, parsed, which, value);
  return which;
}

static void check_emitting(tx_context *context, const tx_arguments *parsed) {
  if (parsed->json && parsed->emit != TX_EMIT_PLAN)
    TX_MISUSE(context, "of what --emit prints, only the plan has a form for --json");
  if (parsed->outputs.count > 1)
    TX_MISUSE(context, "--emit writes one file, and -o is given %d times", parsed->outputs.count);
}

static void check_saving(tx_context *context, const tx_arguments *parsed, const bool *given) {
  static const option of_others[] = {OUTPUT, CHECK, BENCH, STEPS, JSON, EMIT, SCHEDULES};
  for (int k = 0; k < TX_COUNT(of_others); k++)
    if (given[of_others[k]])
      TX_MISUSE(context,
                "--save does not run or print the program, so it cannot go with %s\nhint: save it, then "
                "give tcc the saved file",
                options[of_others[k]].name);
  if (given[ARCH])
    TX_MISUSE(context, "--arch is the target of --emit; --save compiles and tunes for the GPU present");
  if (!parsed->save[0] || strcmp(parsed->save, "-") == 0 ||
      tx_is_binary_format(tx_file_format_of(parsed->save)))
    TX_MISUSE(context, "--save takes the name of a program's file, such as model.txp, not `%s`",
              parsed->save);
}

tx_arguments tx_parse_arguments(tx_context *context, char *const *words) {
  tx_arguments parsed = {.steps = 1, .schedule = -1};
  bool given[OPTION_COUNT] = {false}, options_ended = false;
  for (int at = 1; words[0] && words[at]; at++) {
    if (!options_ended && strcmp(words[at], "--") == 0)
      options_ended = true;
    else if (!options_ended && words[at][0] == '-' && words[at][1])
      given[take_option(context, &parsed, words, &at)] = true;
    else if (parsed.path)
      TX_MISUSE(context, "there are two programs, `%s` and `%s`\nhint: each file of data needs its own -i",
                parsed.path, words[at]);
    else
      parsed.path = words[at];
  }
  parsed.seeded = given[SEED];
  parsed.action = given[HELP]      ? TX_ACTION_HELP
                  : given[VERSION] ? TX_ACTION_VERSION
                  : given[DOCTOR]  ? TX_ACTION_DOCTOR
                  : given[SAVE]    ? TX_ACTION_SAVE
                  : given[EMIT]    ? TX_ACTION_EMIT
                                   : TX_ACTION_RUN;
  if (!parsed.path && parsed.action <= TX_ACTION_SAVE)
    TX_MISUSE(context, "no program was given\nhint: `tcc model.tx` runs one, and `tcc --help` says more");
  if (parsed.action == TX_ACTION_SAVE)
    check_saving(context, &parsed, given);
  if (parsed.action == TX_ACTION_EMIT)
    check_emitting(context, &parsed);
  if (parsed.action == TX_ACTION_RUN && parsed.gpus > 1 && parsed.device && strchr(parsed.device, ':'))
    TX_MISUSE(
        context,
        "--device names one GPU, and --gpus asks for several\nhint: choose them with CUDA_VISIBLE_DEVICES");
  if (parsed.action == TX_ACTION_RUN && given[ARCH])
    TX_MISUSE(context, "--arch is the target of --emit; a run is compiled for its own GPU");
  return parsed;
}
