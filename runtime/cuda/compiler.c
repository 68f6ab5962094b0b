#include "runtime/cuda/compiler.h"
#include "base/machine.h"
#include "base/vector.h"
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_THREADS = 16, LONGEST_LOG = 2000 };

static const struct {
  const char *text;
  int since; // 1204 for NVRTC 12.4
} flags[] = {
    {"-std=c++17", 0},
    {"--fmad=false", 0},
    {"-minimal", 1204},
    {"--no-cache", 1209}, // NVRTC's own cache would start the driver
};

// A cubin for one of these runs on no other GPU, and they run no other's.
static bool is_tegra(int arch) { return arch == 87 || arch == 88 || arch == 101 || arch == 110; }

tx_compiler tx_compiler_for(tx_context *context, int newest_major, const char *cache, int arch,
                            tx_image_kind kind) {
  tx_compiler compiler = {
      .nvrtc_path = tx_find_nvrtc(context, newest_major), .cache = cache, .arch = arch, .kind = kind};
  // The file stands for NVRTC's version, which could be had only by opening it.
  struct stat file = {0};
  stat(compiler.nvrtc_path, &file);
  const int64_t numbers[] = {file.st_size, file.st_mtime, arch, kind, is_tegra(arch)};
  compiler.key = tx_embedded_key(compiler.nvrtc_path); // which covers the flags
  tx_key_add(&compiler.key, numbers, sizeof numbers);
  return compiler;
}

tx_key tx_embedded_key(const char *source) {
  tx_key key = {0};
  for (int i = 0; i < TX_COUNT(flags); i++)
    tx_key_add_text(&key, flags[i].text);
  tx_key_add_text(&key, source);
  return key;
}

int tx_compiler_threads(void) { return TX_MIN(tx_machine_workers(), MOST_THREADS); }

typedef struct {
  const struct compile_batch *batch;
  tx_context *context; // its own, since it is another thread's
  tx_unit *unit;
  tx_key key;
  nvrtcProgram program;
} compile_job;

typedef struct compile_batch {
  const char *cache;
  tx_nvrtc nvrtc;
  TX_VECTOR(const char *) flags;
  bool ptx;
  TX_VECTOR(compile_job) jobs;
  double deadline;
  tx_host *host;
  pthread_t caller;    // the one thread that may report progress
  locale_t locale;     // which it has
  tx_context *context; // likewise
  void (*meanwhile)(void *argument);
  void *argument;
  atomic_int started, finished;
  atomic_bool has_failed; // in `meanwhile`
} compile_batch;

static void check(tx_context *context, nvrtcResult result) {
  if (result != NVRTC_SUCCESS)
    TX_REFUSE(context, TX_ERROR_DEVICE, "NVRTC failed with error %d", result);
}

static int nearest_arch(tx_context *context, const tx_nvrtc *nvrtc, int wanted) {
  int count = 0, nearest = 0;
  check(context, nvrtc->nvrtcGetNumSupportedArchs(&count));
  int *archs = TX_NEW_ARRAY(context, int, count);
  check(context, nvrtc->nvrtcGetSupportedArchs(archs));
  for (int i = 0; i < count; i++)
    if (archs[i] == wanted || (archs[i] < wanted && !is_tegra(archs[i])))
      nearest = TX_MAX(nearest, archs[i]);
  return nearest;
}

// A cubin runs on later minors of its own major; beyond that the driver has to compile PTX.
static void choose_flags(tx_context *context, const tx_compiler *compiler, compile_batch *batch) {
  int major = 0, minor = 0;
  check(context, batch->nvrtc.nvrtcVersion(&major, &minor));
  int arch = nearest_arch(context, &batch->nvrtc, compiler->arch);
  if (arch == 0 || (arch != compiler->arch && compiler->kind != TX_IMAGE_LOADABLE))
    TX_REFUSE(context, TX_ERROR_DEVICE, "NVRTC %d.%d cannot compile for sm_%d", major, minor, compiler->arch);
  bool cubin_runs = is_tegra(compiler->arch) ? arch == compiler->arch : arch / 10 == compiler->arch / 10;
  batch->ptx = compiler->kind == TX_IMAGE_PTX || !cubin_runs;
  const char *target = tx_format(context, "-arch=%s_%d%s", batch->ptx ? "compute" : "sm", arch,
                                 compiler->arch == 90 ? "a" : "");
  TX_PUSH(context, batch->flags, target);
  for (int i = 0; i < TX_COUNT(flags); i++)
    if (100 * major + minor >= flags[i].since)
      TX_PUSH(context, batch->flags, flags[i].text);
}

static const char *log_of(tx_context *context, const tx_nvrtc *nvrtc, nvrtcProgram program) {
  size_t bytes = 0;
  check(context, nvrtc->nvrtcGetProgramLogSize(program, &bytes));
  char *log = tx_allocate(context, bytes + 1, 1);
  check(context, nvrtc->nvrtcGetProgramLog(program, log));
  size_t length = strnlen(log, LONGEST_LOG);
  while (length > 0 && log[length - 1] == '\n')
    length--;
  return tx_copy_text(context, log, length);
}

static void translate(void *argument) {
  compile_job *job = argument;
  const compile_batch *batch = job->batch;
  const tx_nvrtc *nvrtc = &batch->nvrtc;
  tx_context *context = job->context;
  check(context, nvrtc->nvrtcCreateProgram(&job->program, job->unit->source, "kernels.cu", 0, NULL, NULL));
  nvrtcProgram program = job->program;
  nvrtcResult result = nvrtc->nvrtcCompileProgram(program, batch->flags.count, batch->flags.items);
  if (result != NVRTC_SUCCESS)
    TX_REFUSE(context, TX_ERROR_DEVICE, "NVRTC failed with error %d:\n%s", result,
              log_of(context, nvrtc, program));
  size_t bytes = 0;
  check(context, (batch->ptx ? nvrtc->nvrtcGetPTXSize : nvrtc->nvrtcGetCUBINSize)(program, &bytes));
  char *image = tx_allocate(context, bytes + 1, 1);
  check(context, (batch->ptx ? nvrtc->nvrtcGetPTX : nvrtc->nvrtcGetCUBIN)(program, image));
  job->unit->image = image;
  job->unit->bytes = batch->ptx ? strlen(image) : bytes;
  tx_cache_put(context, batch->cache, job->key, image, job->unit->bytes);
}

// A failure waits until the other threads have ended.
static void between_jobs(compile_batch *batch, int finished) {
  tx_report_progress(batch->host, "compiling", finished, batch->jobs.count);
  if (batch->meanwhile)
    batch->has_failed = tx_protect(batch->context, batch->meanwhile, batch->argument) != TX_OK;
}

// Units are started in their order, whichever thread is free.
static void do_jobs(void *argument, int worker, int64_t begin, int64_t end) {
  (void)worker;
  compile_batch *batch = argument;
  uselocale(batch->locale);
  for (int64_t turn = begin; turn < end && !batch->has_failed && tx_now() <= batch->deadline; turn++) {
    compile_job *job = &batch->jobs.items[batch->started++];
    job->unit->status = tx_protect(job->context, translate, job);
    if (job->unit->status != TX_OK)
      job->unit->problem = tx_reason(job->context);
    if (job->program)
      batch->nvrtc.nvrtcDestroyProgram(&job->program);
    job->unit->is_done = true;
    int finished = ++batch->finished;
    if (finished < batch->jobs.count && pthread_equal(pthread_self(), batch->caller))
      between_jobs(batch, finished);
  }
}

void tx_compile_units(tx_context *context, tx_compiler *compiler, tx_unit *units, int count, double deadline,
                      tx_host *host) {
  tx_compile_units_while(context, compiler, units, count, deadline, host, NULL, NULL);
}

void tx_compile_units_while(tx_context *context, tx_compiler *compiler, tx_unit *units, int count,
                            double deadline, tx_host *host, void (*meanwhile)(void *), void *argument) {
  compile_batch batch = {.cache = compiler->cache,
                         .deadline = deadline,
                         .host = host,
                         .caller = pthread_self(),
                         .locale = uselocale((locale_t)0),
                         .context = context,
                         .meanwhile = meanwhile,
                         .argument = argument};
  for (tx_unit *unit = units; unit < units + count; unit++) {
    tx_key key = compiler->key;
    tx_key_add_text(&key, unit->source);
    if (compiler->embedded)
      unit->image = tx_embedded_get(context, compiler->embedded, tx_embedded_key(unit->source), &unit->bytes);
    if (!unit->image)
      unit->image = tx_cache_get(context, compiler->cache, key, &unit->bytes);
    unit->is_done = unit->image != NULL;
    if (!unit->image)
      TX_PUSH(context, batch.jobs, (compile_job){&batch, tx_child(context), unit, key, NULL});
  }
  if (batch.jobs.count == 0)
    return;
  if (!compiler->nvrtc_path)
    TX_REFUSE(context, TX_ERROR_DEVICE,
              "the saved program lacks the kernels that are needed, and %s\n"
              "hint: it has them for the shapes, types, alignment, options, kind of GPU and release that it "
              "was saved with",
              compiler->no_nvrtc);
  tx_load_nvrtc(context, compiler->nvrtc_path, &batch.nvrtc);
  choose_flags(context, compiler, &batch);
  tx_report_progress(host, "compiling", 0, batch.jobs.count);
  tx_parallel_for(do_jobs, &batch, batch.jobs.count, tx_compiler_threads());
  tx_report_progress(host, "compiling", batch.jobs.count, batch.jobs.count);
  compiler->compilations += batch.finished;
  if (batch.has_failed)
    tx_fail_again(context);
}

const char *tx_unit_image(tx_context *context, const tx_unit *unit) {
  if (!unit->image)
    TX_REFUSE(context, unit->status, "%s", unit->problem);
  return unit->image;
}
