// Finds and opens the driver, NVRTC and NCCL. Nothing else in the library knows where they come from.
#include "base/file.h"
#include "base/work.h"
#include "runtime/cuda/nccl.h"
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OLDEST_NVRTC = 12 };

typedef CUresult get_address(const char *name, void **function, int version, uint64_t flags, unsigned *found);

// The exported names are those of the first ABI, so every function is asked for by name and version.
static void *driver_function(tx_context *context, void *library, const char *name, int version) {
  get_address *get = (get_address *)dlsym(library, "cuGetProcAddress_v2");
  if (!get)
    TX_REFUSE(context, TX_ERROR_DEVICE, "the NVIDIA driver is too old; install version 525 or later");
  void *function = NULL;
  unsigned found = 0;
  CUresult result = get(name, &function, version, 0, &found);
  if (result == CUDA_ERROR_STUB_LIBRARY)
    TX_REFUSE(context, TX_ERROR_DEVICE,
              "libcuda.so.1 is the toolkit's stub, not a driver; take its folder out of LD_LIBRARY_PATH");
  if (result != CUDA_SUCCESS || !function)
    TX_REFUSE(context, TX_ERROR_DEVICE, "the NVIDIA driver does not provide %s (error %d); reinstall it",
              name, result);
  return function;
}

void tx_load_driver(tx_context *context, tx_driver *driver) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    TX_REFUSE(context, TX_ERROR_DEVICE, "no NVIDIA driver was found (%s); a GPU needs version 525 or later",
              dlerror());
#define LOAD(name, ...) driver->name = (int (*)(__VA_ARGS__))driver_function(context, library, #name, abi);
  int abi = TX_DRIVER_ABI, version = 0;
  TX_DRIVER_FUNCTIONS(LOAD)
  abi = TX_DEPENDENT_LAUNCH_ABI;
  if (driver->cuDriverGetVersion(&version) != CUDA_SUCCESS || version < abi)
    return;
  TX_DEPENDENT_LAUNCH_FUNCTIONS(LOAD)
  abi = TX_GRAPH_LOOP_ABI;
  if (version < abi)
    return;
  TX_GRAPH_LOOP_FUNCTIONS(LOAD)
#undef LOAD
}

// ---- Searching for a library

typedef struct {
  tx_context *context;
  const char *file, *found;
} library_search;

// `root` is a folder's name, or NULL; `pattern` may have wildcards.
static void look(library_search *search, const char *root, const char *pattern) {
  if (search->found || !root || !*root)
    return;
  tx_context *context = search->context;
  tx_paths found = tx_glob(context, root, tx_format(context, "%s/%s", pattern, search->file));
  if (found.count)
    search->found = tx_real_path(context, found.items[found.count - 1]);
}

static void look_along(library_search *search, const char *folders, const char *pattern) {
  for (char *rest = folders ? tx_format(search->context, "%s", folders) : NULL; rest;)
    look(search, strsep(&rest, ":"), pattern);
}

static const char *folder_of(tx_context *context, const char *file) {
  const char *path = tx_real_path(context, file);
  return path ? tx_copy_text(context, path, (size_t)(strrchr(path, '/') - path)) : NULL;
}

// The Makefile unpacks NVIDIA's wheel into `nvrtc` where there is no toolkit, and pip puts it beside our
// package.
static void look_beside_ourselves(library_search *search) {
  Dl_info library;
  if (dladdr((void *)tx_find_nvrtc, &library) && strchr(library.dli_fname, '/')) {
    look(search, folder_of(search->context, library.dli_fname), "nvrtc");
    look(search, folder_of(search->context, library.dli_fname), "../nvidia/*/lib");
  }
  look(search, folder_of(search->context, "/proc/self/exe"), "nvrtc");
}

static void look_in_toolkits(library_search *search) {
  look(search, secure_getenv("CUDA_HOME"), "lib64");
  look(search, secure_getenv("CUDA_PATH"), "lib64");
  look(search, secure_getenv("CONDA_PREFIX"), "lib");
  look_along(search, secure_getenv("LD_LIBRARY_PATH"), ".");
  look(search, "/usr/local/cuda", "lib64");
  look(search, "/opt/cuda", "lib64");
  look(search, "/usr/local", "cuda-*/lib64");
  look(search, "/usr/lib", "*-linux-gnu");
  look(search, "/usr", "lib64");
}

// Every Python environment in use has its `bin` folder on the path.
static void look_in_wheels(library_search *search) {
  look_along(search, secure_getenv("PATH"), "../lib/python3*/*-packages/nvidia/*/lib");
  look_along(search, secure_getenv("PYTHONPATH"), "nvidia/*/lib");
  look(search, secure_getenv("HOME"), ".local/lib/python3*/site-packages/nvidia/*/lib");
}

// The loader knows folders that we do not, and what the process has open, but tells only by opening.
static void try_to_open(library_search *search, int flags) {
  void *library = search->found ? NULL : dlopen(search->file, RTLD_NOW | RTLD_LOCAL | flags);
  struct link_map *map;
  if (library && dlinfo(library, RTLD_DI_LINKMAP, &map) == 0)
    search->found = map->l_name;
}

static void ask_the_loader(library_search *search) { try_to_open(search, 0); }

static void (*const ways[])(library_search *) = {look_beside_ourselves, look_in_toolkits, look_in_wheels,
                                                 ask_the_loader};

// NULL if the variable is not set.
static const char *named_by(tx_context *context, const char *variable) {
  const char *chosen = secure_getenv(variable);
  if (!chosen || !*chosen)
    return NULL;
  if (access(chosen, R_OK) != 0)
    TX_REFUSE(context, TX_ERROR_DEVICE, "%s names %s, which cannot be read: %m", variable, chosen);
  return tx_format(context, "%s%s", strchr(chosen, '/') ? "" : "./", chosen);
}

static void *function_in(tx_context *context, void *library, const char *path, const char *name,
                         const char *wanted) {
  void *function = dlsym(library, name);
  if (!function)
    TX_REFUSE(context, TX_ERROR_DEVICE, "%s is not %s or later: it lacks %s", path, wanted, name);
  return function;
}

// ---- NVRTC

const char *tx_find_nvrtc(tx_context *context, int newest_major) {
  library_search search = {context, .found = named_by(context, "TX_NVRTC")};
  for (int way = 0; way < TX_COUNT(ways); way++)
    for (int major = newest_major; major >= OLDEST_NVRTC && !search.found; major--) {
      search.file = tx_format(context, "libnvrtc.so.%d", major);
      ways[way](&search);
    }
  if (search.found)
    return search.found;
  TX_REFUSE(context, TX_ERROR_DEVICE,
            "NVRTC (libnvrtc.so.%d) was not found; install the CUDA toolkit, or `pip install %s`, or set "
            "TX_NVRTC to its path",
            newest_major, newest_major == OLDEST_NVRTC ? "nvidia-cuda-nvrtc-cu12" : "nvidia-cuda-nvrtc");
}

void tx_load_nvrtc(tx_context *context, const char *path, tx_nvrtc *nvrtc) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    TX_REFUSE(context, TX_ERROR_DEVICE, "NVRTC cannot be opened: %s", dlerror());
#define LOAD(name, ...) \
  nvrtc->name = (int (*)(__VA_ARGS__))function_in(context, library, path, #name, "NVRTC 12");
  TX_NVRTC_FUNCTIONS(LOAD)
#undef LOAD
  // NVRTC opens its built-ins by bare name, and a wheel's copy does not look beside itself.
  int major = 0, minor = 0;
  const char *folder = folder_of(context, path);
  if (folder && nvrtc->nvrtcVersion(&major, &minor) == NVRTC_SUCCESS)
    dlopen(tx_format(context, "%s/libnvrtc-builtins.so.%d.%d", folder, major, minor), RTLD_NOW | RTLD_LOCAL);
}

// ---- NCCL

// One that the process has open comes first, since a caller's communicator is of no use to another.
static const char *find_nccl(tx_context *context) {
  library_search search = {context, "libnccl.so.2", named_by(context, "TX_NCCL")};
  try_to_open(&search, RTLD_NOLOAD);
  for (int way = 0; way < TX_COUNT(ways); way++)
    ways[way](&search);
  if (!search.found)
    TX_REFUSE(context, TX_ERROR_DEVICE,
              "NCCL (libnccl.so.2) was not found, and several GPUs need it; install it, as with `pip install "
              "nvidia-nccl-cu13`, or set TX_NCCL to its path");
  return search.found;
}

const char *tx_load_nccl(tx_context *context, tx_nccl *nccl) {
  static const char wanted[] = "NCCL 2.18";
  const char *path = find_nccl(context);
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    TX_REFUSE(context, TX_ERROR_DEVICE, "NCCL cannot be opened: %s", dlerror());
  tx_nccl loaded;
#define LOAD(name, ...) *(void **)&loaded.name = function_in(context, library, path, #name, wanted);
  TX_NCCL_FUNCTIONS(LOAD)
  LOAD(ncclGetErrorString)
  LOAD(ncclGetLastError)
#undef LOAD
  int version = 0;
  if (loaded.ncclGetVersion(&version) != ncclSuccess || version < TX_OLDEST_NCCL)
    TX_REFUSE(context, TX_ERROR_DEVICE, "%s is not %s or later", path, wanted);
  *nccl = loaded;
  return path;
}
