#include "runtime/cuda/compiler.h"
#include "base/vector.h"
#include "base/work.h"
#include "runtime/program/host.h"
#include <pthread.h>
#include <sched.h>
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
static const int tegras[] = {87, 88, 101, 110};

tx_compiler tx_compiler_for(tx_context *context, int newest_major, const char *cache, int arch,
                            tx_image_kind kind) {
  tx_compiler compiler = {
      .nvrtc_path = tx_find_nvrtc(context, newest_major), .cache = cache, .arch = arch, .kind = kind};
  // The file stands for NVRTC's version, which could be had only by opening it.
  struct stat file = {0};
  stat(compiler.nvrtc_path, &file);
  const int64_t numbers[] = {file.st_size, file.st_mtime, arch, kind};
  tx_key_add_text(&compiler.key, compiler.nvrtc_path);
  tx_key_add(&compiler.key, numbers, sizeof numbers);
  tx_key_add(&compiler.key, tegras, sizeof tegras);
  for (int i = 0; i < TX_COUNT(flags); i++)
    tx_key_add_text(&compiler.key, flags[i].text);
  return compiler;
}

tx_key tx_embedded_key(const char *source) {
  tx_key key = {0};
  for (int i = 0; i < TX_COUNT(flags); i++)
    tx_key_add_text(&key, flags[i].text);
  tx_key_add_text(&key, source);
  return key;
}

int tx_compiler_threads(void) {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? TX_MIN(CPU_COUNT(&allowed), MOST_THREADS)
                                                             : MOST_THREADS;
}

typedef struct {
  const struct batch *batch;
  tx_context *context; // its own, since it is another thread's
  tx_unit *unit;
  tx_key key;
} job;

typedef struct batch {
  const char *cache;
  tx_nvrtc nvrtc;
  TX_VECTOR(const char *) flags;
  bool ptx;
  TX_VECTOR(job) jobs;
  double deadline;
  locale_t locale; // the calling thread's
  atomic_int started, finished;
} batch;

static void check(tx_context *context, nvrtcResult result) {
  if (result != NVRTC_SUCCESS)
    TX_REFUSE(context, TX_ERROR_DEVICE, "NVRTC failed with error %d", result);
}

static bool is_tegra(int arch) {
  for (int i = 0; i < TX_COUNT(tegras); i++)
    if (tegras[i] == arch)
      return true;
  return false;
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
static void choose_flags(tx_context *context, const tx_compiler *compiler, batch *batch) {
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

typedef struct {
  const job *job;
  nvrtcProgram program;
} translation;

static void translate(void *argument) {
  translation *translation = argument;
  const job *job = translation->job;
  const batch *batch = job->batch;
  const tx_nvrtc *nvrtc = &batch->nvrtc;
  tx_context *context = job->context;
  check(context,
        nvrtc->nvrtcCreateProgram(&translation->program, job->unit->source, "kernels.cu", 0, NULL, NULL));
  nvrtcProgram program = translation->program;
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

static bool do_next_job(batch *batch) {
  if (tx_now() > batch->deadline)
    return false;
  int next = atomic_fetch_add(&batch->started, 1);
  if (next >= batch->jobs.count)
    return false;
  const job *job = &batch->jobs.items[next];
  translation translation = {job, NULL};
  job->unit->status = tx_protect(job->context, translate, &translation);
  if (job->unit->status != TX_OK)
    job->unit->problem = tx_reason(job->context);
  if (translation.program)
    batch->nvrtc.nvrtcDestroyProgram(&translation.program);
  batch->finished++;
  return true;
}

static void *work(void *argument) {
  batch *batch = argument;
  uselocale(batch->locale);
  while (do_next_job(batch))
    continue;
  return NULL;
}

// The calling thread works too, so it does no harm if no other can be started.
static void run_jobs(batch *batch, const tx_options *options) {
  pthread_t threads[MOST_THREADS];
  int total = batch->jobs.count, wanted = TX_MIN(total, tx_compiler_threads()) - 1, count = 0;
  while (count < wanted && pthread_create(&threads[count], NULL, work, batch) == 0)
    count++;
  do
    tx_report_progress(options, "compiling", TX_MIN(batch->finished, total - 1), total);
  while (do_next_job(batch));
  while (count > 0)
    pthread_join(threads[--count], NULL);
  tx_report_progress(options, "compiling", total, total);
}

void tx_compile_units(tx_context *context, tx_compiler *compiler, tx_unit *units, int count, double deadline,
                      const tx_options *options) {
  batch batch = {.cache = compiler->cache, .deadline = deadline, .locale = uselocale((locale_t)0)};
  for (tx_unit *unit = units; unit < units + count; unit++) {
    tx_key key = compiler->key;
    tx_key_add_text(&key, unit->source);
    unit->image = compiler->embedded
                      ? tx_embedded_get(compiler->embedded, tx_embedded_key(unit->source), &unit->bytes)
                      : NULL;
    if (!unit->image)
      unit->image = tx_cache_get(context, compiler->cache, key, &unit->bytes);
    if (!unit->image)
      TX_PUSH(context, batch.jobs, (job){&batch, tx_child(context), unit, key});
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
  run_jobs(&batch, options);
  compiler->compilations += batch.finished;
}

const char *tx_unit_image(tx_context *context, const tx_unit *unit) {
  if (!unit->image)
    TX_REFUSE(context, unit->status, "%s", unit->problem);
  return unit->image;
}
