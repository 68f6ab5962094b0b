// NVRTC's interface over module.h.
#include "tests/sim/boundary.h"
#include "tests/sim/control.h"
#include "tests/sim/module.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Each with the versions that know it.
static const struct {
  int number, since, before;
} architectures[] = {{75, 0, INT_MAX},      {80, 0, INT_MAX},      {86, 0, INT_MAX},
                     {87, 0, INT_MAX},      {88, 13000, INT_MAX},  {89, 0, INT_MAX},
                     {90, 0, INT_MAX},      {100, 12080, INT_MAX}, {101, 12080, 13000},
                     {103, 12090, INT_MAX}, {110, 13000, INT_MAX}, {120, 12080, INT_MAX},
                     {121, 12090, INT_MAX}};

struct _nvrtcProgram {
  tx_context context;
  const char *source;
  tx_writer log, cubin, ptx;
};

static int enter(const char *function) {
  tx_sim_enter();
  return tx_sim_count_call(function);
}

static void leave(const int *planted) {
  (void)planted;
  tx_sim_leave();
}

#define ENTER() __attribute__((cleanup(leave))) const int planted = enter(__func__)
#define NVRTC_CALL() \
  ENTER();           \
  if (planted)       \
  return planted

// That of the driver, so that it is always one which the driver can run.
static int nvrtcVersion(int *major, int *minor) {
  NVRTC_CALL();
  *major = tx_sim_configuration()->driver_version / 1000;
  *minor = tx_sim_configuration()->driver_version % 1000 / 10;
  return NVRTC_SUCCESS;
}

static bool is_known(int k) {
  const int version = tx_sim_configuration()->driver_version;
  return version >= architectures[k].since && version < architectures[k].before;
}

static int nvrtcGetNumSupportedArchs(int *count) {
  NVRTC_CALL();
  *count = 0;
  for (int k = 0; k < TX_COUNT(architectures); k++)
    *count += is_known(k);
  return NVRTC_SUCCESS;
}

static int nvrtcGetSupportedArchs(int *supported) {
  NVRTC_CALL();
  for (int k = 0; k < TX_COUNT(architectures); k++)
    if (is_known(k))
      *supported++ = architectures[k].number;
  return NVRTC_SUCCESS;
}

static int nvrtcCreateProgram(nvrtcProgram *created, const char *source, const char *name, int header_count,
                              const char *const *headers, const char *const *header_names) {
  NVRTC_CALL();
  (void)name, (void)header_count, (void)headers, (void)header_names;
  nvrtcProgram program = *created = tx_sim_zeros(sizeof *program);
  program->source = tx_copy_text(&program->context, source, strlen(source));
  program->log = program->cubin = program->ptx = (tx_writer){.context = &program->context};
  tx_sim_count_resources(+1);
  return NVRTC_SUCCESS;
}

// Like the driver's functions that give something back, it does so even when it is made to fail.
static int nvrtcDestroyProgram(nvrtcProgram *program) {
  ENTER();
  tx_context_release(&(*program)->context);
  free(*program);
  *program = NULL;
  tx_sim_count_resources(-1);
  return planted;
}

static bool is_supported(int architecture) {
  for (int k = 0; k < TX_COUNT(architectures); k++)
    if (architectures[k].number == architecture)
      return is_known(k);
  return false;
}

static int nvrtcCompileProgram(nvrtcProgram program, int option_count, const char *const *options) {
  NVRTC_CALL();
  char kind[16] = "compute";
  int architecture = architectures[0].number;
  for (int k = 0; k < option_count; k++)
    if (!strncmp(options[k], "-arch=", strlen("-arch=")) || strstr(options[k], "-gpu-architecture="))
      sscanf(strchr(options[k], '='), "=%15[a-z]_%d", kind, &architecture);
  if (!is_supported(architecture)) {
    tx_write_line(&program->log, "error: invalid value for --gpu-architecture (-arch)");
    return TX_SIM_NVRTC_INVALID_OPTION;
  }
  if (!tx_sim_compile(program->source, architecture, &program->cubin, &program->log))
    return TX_SIM_NVRTC_COMPILATION;
  tx_write(&program->ptx, TX_SIM_PTX_MARK "%s", program->source);
  if (strcmp(kind, "sm") != 0)
    program->cubin.length = 0;
  return NVRTC_SUCCESS;
}

#define PRODUCT(name, member, terminator)                                             \
  static int nvrtcGet##name##Size(nvrtcProgram program, size_t *bytes) {              \
    NVRTC_CALL();                                                                     \
    *bytes = program->member.length + terminator;                                     \
    return NVRTC_SUCCESS;                                                             \
  }                                                                                   \
  static int nvrtcGet##name(nvrtcProgram program, char *bytes) {                      \
    NVRTC_CALL();                                                                     \
    memcpy(bytes, tx_written(&program->member), program->member.length + terminator); \
    return NVRTC_SUCCESS;                                                             \
  }
PRODUCT(ProgramLog, log, 1)
PRODUCT(CUBIN, cubin, 0)
PRODUCT(PTX, ptx, 1)

// This very program. As the cache's keys hold its path, size and time, no entry is shared with a real NVRTC
// or with another build of the simulator.
const char *tx_find_nvrtc(tx_context *context, int newest_major) {
  (void)newest_major;
  if (tx_sim_count_call(__func__) || getenv("TX_SIM_NO_NVRTC"))
    tx_fail(context, TX_ERROR_DEVICE, "NVRTC was not found (simulated)");
  char path[PATH_MAX];
  const ssize_t length = readlink("/proc/self/exe", path, sizeof path);
  tx_sim_require(length > 0, "find this program");
  return tx_copy_text(context, path, length);
}

void tx_load_nvrtc(tx_context *context, const char *path, tx_nvrtc *nvrtc) {
  (void)context, (void)path;
  *nvrtc = (tx_nvrtc){TX_NVRTC_FUNCTIONS(TX_SIM_AS_ENTRY)};
}
