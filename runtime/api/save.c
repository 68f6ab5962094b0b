// Saving a program with all its variants, and opening one that was saved. A variant is tuned and compiled
// here but never loaded, so saving needs neither the inputs nor room for the weights.
#include "frontend/text.h"
#include "runtime/api/saved_file.h"
#include "runtime/program/program.h"
#include "runtime/tune/stopwatch.h"
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MOST_VARIANTS = 4096 };

static bool has_fitting_value(const tx_definition *definition, tx_declared_kind kind) {
  uint64_t size;
  if (kind == TX_DECLARED_SIZE)
    return tx_read_integer(definition->value, &size) && size <= INT64_MAX;
  return kind == TX_DECLARED_TYPE && tx_type_named(definition->value, &(tx_dtype){0});
}

// The value of a bounded size belongs to a run.
static bool is_lasting(const tx_module *module, const tx_definition *definition) {
  int count;
  const tx_declaration *declarations = tx_module_declarations(module, &count);
  for (int k = 0; k < count; k++)
    if (strcmp(declarations[k].name, definition->name) == 0)
      return has_fitting_value(definition, declarations[k].kind);
  return false;
}

void tx_open_saved(tx_program *program, const char *path, const char *bytes, size_t length) {
  tx_saved saved = tx_saved_read(program->context, path, bytes, length);
  program->module = tx_parse_bundle(&program->lasting, saved.bundle);
  program->options.tf32 |= saved.tf32;
  program->embedded = tx_embedded_read(&program->lasting, saved.embedded, saved.embedded_length);
  TX_EACH (definition, saved.definitions) {
    if (!is_lasting(program->module, definition))
      TX_REFUSE(program->context, TX_ERROR_PROGRAM,
                "%s: the saved program is damaged: it defines `%s` as `%s`, which suits no fixed size or "
                "type in it",
                path, tx_printable(program->context, definition->name),
                tx_printable(program->context, definition->value));
    tx_set_definition(program, definition);
  }
}

// ---- The variants

typedef TX_VECTOR(tx_variant) variants;

// A variant for each of those, with each bucket of one more size.
static variants divide(tx_context *context, const tx_graph *graph, variants whole, int size) {
  tx_interval range = graph->sizes.items[size].value->range;
  variants parts = {0};
  TX_EACH (variant, whole)
    for (tx_interval bucket = tx_bucket_of(range.low, range);;
         bucket = tx_bucket_of(bucket.high + 1, range)) {
      if (parts.count == MOST_VARIANTS)
        TX_REFUSE(context, TX_ERROR_PROGRAM,
                  "the bounded sizes make more than %d variants, which is too many to save\n"
                  "hint: each power of two of each size multiplies them; lower a bound, or fix a size",
                  MOST_VARIANTS);
      tx_interval *sizes = tx_duplicate(context, variant->sizes, (size_t)graph->sizes.count, sizeof *sizes);
      sizes[size] = bucket;
      TX_PUSH(context, parts, *variant);
      parts.items[parts.count - 1].sizes = sizes;
      if (bucket.high == range.high)
        break;
    }
  return parts;
}

typedef struct {
  const tx_graph *graph;
  const tx_interval *buckets;
  int64_t *sizes;
} corner;

static void check_corner(tx_context *context, void *argument) {
  const corner *corner = argument;
  tx_check_extents(context, corner->graph, corner->sizes);
}

// Sizes that make an extent negative never reach the planner. Each size from `first` on tries both its ends.
static bool can_run(tx_context *context, corner *corner, int first) {
  if (first == corner->graph->sizes.count) {
    if (tx_try_scoped(context, check_corner, corner))
      return true;
    tx_fail_again_if_out_of_memory(context);
    return false;
  }
  tx_interval bucket = corner->buckets[first];
  corner->sizes[first] = bucket.high;
  if (can_run(context, corner, first + 1))
    return true;
  corner->sizes[first] = bucket.low;
  return bucket.low < bucket.high && can_run(context, corner, first + 1);
}

// Those for pointers off a 16-byte boundary would double the work, so they come only if some are bound.
static variants all_variants(tx_context *context, const tx_program *program) {
  const tx_graph *graph = program->lowered->graph;
  tx_variant present = tx_wanted_variant(program, program->gpu.facts.target);
  variants all = {0}, runnable = {0};
  TX_PUSH(context, all, present);
  all.items[0].unaligned = false;
  if (present.unaligned)
    TX_PUSH(context, all, present);
  for (int size = 0; size < graph->sizes.count; size++)
    all = divide(context, graph, all, size);
  int64_t *sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count);
  TX_EACH (variant, all)
    if (can_run(context, &(corner){graph, variant->sizes, sizes}, 0))
      TX_PUSH(context, runnable, *variant);
  return runnable;
}

// ---- The embedded cache

// The schedules, after the number of modules that the kernels are dealt out among, since that depends on the
// machine. The text under the first schedule stands for a kernel, as it does for the tuner.
typedef struct {
  int hands;
  int schedules[];
} record;

static size_t record_bytes(const tx_plan *plan) {
  return sizeof(record) + (size_t)plan->kernels.count * sizeof(int);
}

static tx_key record_key(const tx_plan *plan) {
  tx_key key = {0};
  tx_key_add(&key, plan->variant.sizes, (size_t)plan->graph->sizes.count * sizeof *plan->variant.sizes);
  tx_key_add(&key, &plan->variant.unaligned, sizeof plan->variant.unaligned);
  TX_EACH (kernel, plan->kernels) {
    tx_key text = tx_code_key(tx_emit_kernel(plan, *kernel, (*kernel)->schedules.items));
    tx_key_add(&key, &text, sizeof text);
    TX_EACH (schedule, (*kernel)->schedules)
      tx_key_add_text(&key, schedule->text);
  }
  return key;
}

bool tx_recall_embedded(const tx_program *program, const tx_plan *plan,
                        tx_choices *choices) {
  const tx_embedded_cache *embedded = program->compiler.embedded;
  size_t bytes = 0;
  const record *found =
      embedded && program->forced < 0 ? tx_embedded_get(embedded, record_key(plan), &bytes) : NULL;
  if (!found || bytes != record_bytes(plan) || found->hands < 1)
    return false;
  for (int k = 0; k < plan->kernels.count; k++)
    if (found->schedules[k] < 0 || found->schedules[k] >= plan->kernels.items[k]->schedules.count)
      return false;
  *choices = (tx_choices){found->schedules, found->hands};
  return true;
}

typedef struct {
  tx_program *program;
  tx_embedded_writer embedded;
  const tx_variant *variant;
} embedding;

static void embed_units(tx_context *context, embedding *embedding, tx_unit *units, int count) {
  tx_program *program = embedding->program;
  tx_compile_units(context, &program->compiler, units, count, INFINITY, &program->options);
  for (int k = 0; k < count; k++)
    tx_embedded_put(&embedding->embedded, tx_embedded_key(units[k].source), tx_unit_image(context, &units[k]),
                    units[k].bytes);
}

static void embed_variant(tx_context *context, void *argument) {
  embedding *embedding = argument;
  tx_program *program = embedding->program;
  const tx_plan *plan = tx_plan_variant(context, program, *embedding->variant);
  tx_choices choices;
  if (!tx_recall_embedded(program, plan, &choices))
    choices = tx_choose_schedules(context, program, plan);
  tx_modules modules = tx_deal_modules(context, plan, choices);
  embed_units(context, embedding, modules.units, modules.count);
  record *made = tx_allocate(context, record_bytes(plan), 1);
  made->hands = choices.hands;
  memcpy(made->schedules, choices.schedules, record_bytes(plan) - sizeof *made);
  tx_embedded_put(&embedding->embedded, record_key(plan), made, record_bytes(plan));
  tx_pass_remarks(program, context);
}

// Gives the number of variants.
static int embed_program(tx_context *context, tx_program *program, tx_saved *saved) {
  variants all = all_variants(context, program);
  embedding embedding = {program, tx_embedded_start(context, program->gpu.facts.target.arch), NULL};
  tx_require_idle(program);
  for (int k = 0; k < all.count; k++) {
    tx_report_progress(&program->options, "saving", k, all.count);
    embedding.variant = &all.items[k];
    tx_scoped(context, embed_variant, &embedding);
  }
  embed_units(context, &embedding, &(tx_unit){.source = tx_stopwatch_source}, 1); // for timing without NVRTC
  tx_report_progress(&program->options, "saving", all.count, all.count);
  saved->embedded = embedding.embedded.bytes.bytes;
  saved->embedded_length = embedding.embedded.bytes.length;
  return all.count;
}

// ---- Saving

// A slip of the hand must not cost anyone a source or a checkpoint.
static void refuse_to_replace_other_files(tx_context *context, const char *path) {
  struct stat facts;
  if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size == 0)
    return;
  char start[16];
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t length = file < 0 ? 0 : read(file, start, sizeof start);
  if (file >= 0)
    close(file);
  if (length <= 0 || !tx_is_saved(start, (size_t)length))
    TX_REFUSE(context, TX_ERROR_USAGE, "%s is not a saved program, so it is not replaced", path);
}

static tx_saved without_kernels(tx_context *context, const tx_program *program) {
  if (program->gradients)
    TX_REFUSE(context, TX_ERROR_USAGE,
              "a backward program cannot be saved\nhint: write its gradients as outputs, with `grad`");
  tx_saved saved = {
      .bundle = tx_module_bundle(context, program->module), .tf32 = program->options.tf32, .embedded = ""};
  TX_EACH (definition, program->definitions)
    if (is_lasting(program->module, definition))
      TX_PUSH(context, saved.definitions, *definition);
  return saved;
}

tx_saving tx_write_saved(tx_program *program, tx_atomic_writes *writes, const char *path) {
  tx_context *context = writes->context;
  tx_saved saved = without_kernels(context, program);
  refuse_to_replace_other_files(context, path);
  struct tx_atomic_file *output = tx_atomic_open(writes, path);
  tx_resolve_shapes(program);
  tx_use_device(program);
  tx_saving saving = {.arch = program->gpu.facts.target.arch};
  if (tx_on_gpu(program))
    saving.variants = embed_program(context, program, &saved);
  else
    tx_note(program, "warning: the program runs on the CPU, so its source is saved with no kernels");
  tx_writer file = {.context = context};
  tx_saved_write(&file, &saved);
  if (file.length > TX_LARGEST_PROGRAM)
    TX_REFUSE(context, TX_ERROR_PROGRAM, "the saved program would take %s, and none may take more than %s",
              tx_bytes_text(context, file.length), tx_bytes_text(context, TX_LARGEST_PROGRAM));
  tx_atomic_write(output, file.bytes, file.length);
  saving.bytes = file.length;
  return saving;
}

typedef struct {
  tx_program *program;
  const char *path;
} request;

static void write_file(tx_context *context, void *argument) {
  const request *request = argument;
  tx_atomic_writes writes = {.context = context};
  tx_write_saved(request->program, &writes, request->path);
  tx_atomic_commit(&writes);
}

// In a context of its own, so that the temporary file is gone when a failed call returns.
static void save(tx_program *program, void *argument) {
  const request *request = argument;
  if (!request->path)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "the path is NULL");
  tx_scoped(program->context, write_file, argument);
}

tx_status tx_save(tx_program *program, const char *path) {
  return tx_call(program, save, &(request){program, path});
}

typedef struct {
  const char **bytes;
  size_t *length;
} destination;

static void serialize(tx_program *program, void *argument) {
  const destination *to = argument;
  if (!to->bytes || !to->length)
    TX_REFUSE(program->context, TX_ERROR_USAGE, "the address of the bytes or of their length is NULL");
  tx_saved saved = without_kernels(program->context, program);
  tx_writer file = {.context = program->context};
  tx_saved_write(&file, &saved);
  *to->bytes = file.bytes;
  *to->length = file.length;
}

tx_status tx_serialize(tx_program *program, const char **bytes, size_t *length) {
  return tx_call(program, serialize, &(destination){bytes, length});
}
