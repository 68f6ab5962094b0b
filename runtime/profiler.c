// The program's side of NVTX 3. A tool names its library in the environment, and fills in tables of function
// pointers that the program offers. NVIDIA's header does this too, but comes only with the toolkit or a
// wheel, and building needs neither. tests/system/runtime/test_profiler.py holds these declarations to that
// header.
#include "runtime/profiler.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

enum { NVTX_VERSION = 3, TABLE_OF_CALLBACKS = 1, TABLE_OF_VERSIONS = 3 };
enum { CORE_MODULE = 1, MODULES = 7, MOST_FUNCTIONS = 16, RANGE_PUSH = 9, RANGE_POP = 11 };

typedef void function(void);

// Modules and functions count from 1. A tool may give up unless it finds them all, though we call just two.
static const unsigned function_counts[MODULES] = {0, 16, 9, 15, 7, 16, 7};
static function *functions[MODULES][MOST_FUNCTIONS];
static function **tables[MODULES][MOST_FUNCTIONS + 1];
static bool attached;

static int get_module_table(unsigned module, function ****table, unsigned *count) {
  if (module == 0 || module >= MODULES)
    return 0;
  for (unsigned k = 1; k < function_counts[module]; k++)
    tables[module][k] = &functions[module][k];
  if (table)
    *table = tables[module];
  if (count)
    *count = function_counts[module];
  return 1;
}

static void ignore_version(uint32_t version) { (void)version; }

static const void *get_export_table(uint32_t which) {
  static const struct {
    size_t size;
    int (*get_module_table)(unsigned, function ****, unsigned *);
  } callbacks = {sizeof callbacks, get_module_table};
  static const struct {
    size_t size;
    uint32_t version, reserved;
    void (*set_tools_version)(uint32_t);
  } versions = {sizeof versions, NVTX_VERSION, 0, ignore_version};
  if (which == TABLE_OF_CALLBACKS)
    return &callbacks;
  return which == TABLE_OF_VERSIONS ? &versions : NULL;
}

static void attach(void) {
  typedef int initialise(const void *(*)(uint32_t));
  const char *path = secure_getenv("NVTX_INJECTION64_PATH");
  void *tool = path && *path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : NULL;
  initialise *start = tool ? (initialise *)dlsym(tool, "InitializeInjectionNvtx2") : NULL;
  attached = start && start(get_export_table) && functions[CORE_MODULE][RANGE_PUSH] &&
             functions[CORE_MODULE][RANGE_POP];
}

tx_profiler tx_profiler_attach(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, attach);
  return (tx_profiler){.attached = attached};
}

void tx_range_open(tx_profiler *profiler, const char *name) {
  if (!profiler->attached)
    return;
  profiler->open++;
  ((int (*)(const char *))functions[CORE_MODULE][RANGE_PUSH])(name);
}

void tx_range_close(tx_profiler *profiler) {
  if (!profiler->attached)
    return;
  profiler->open--;
  ((int (*)(void))functions[CORE_MODULE][RANGE_POP])();
}

void tx_range_close_all(tx_profiler *profiler) {
  while (profiler->open > 0)
    tx_range_close(profiler);
}
