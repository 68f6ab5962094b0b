#include "runtime/program/device.h"
#include "frontend/text.h"
#include <limits.h>
#include <string.h>

enum { USUAL_ARCH = 90 };

void tx_request_device(tx_compute_device *device, const char *request) {
  uint64_t ordinal = UINT64_MAX;
  bool either = !request || strcmp(request, "auto") == 0;
  device->may_be_cpu = either || strcmp(request, "cpu") == 0;
  device->may_be_gpu =
      either || strcmp(request, "cuda") == 0 ||
      (strncmp(request, "cuda:", 5) == 0 && tx_read_integer(request + 5, &ordinal) && ordinal <= INT_MAX);
  if (!device->may_be_cpu && !device->may_be_gpu)
    TX_MISUSE(device->host->context, "`%s` is no device; there are auto, cuda, cuda:N and cpu", request);
  device->ordinal = ordinal <= INT_MAX ? (int)ordinal : -1;
}

static void find_compiler(void *argument) {
  tx_compute_device *device = argument;
  tx_host *host = device->host;
  device->compiler =
      tx_compiler_for(host->context, device->gpu.driver_version / 1000, host->options.cache_directory,
                      device->gpu.facts.target.arch, TX_IMAGE_LOADABLE);
  device->compiler.nvrtc_path = tx_format(&host->lasting, "%s", device->compiler.nvrtc_path);
}

// A program that was saved for this architecture may never need NVRTC.
static void choose_compiler(tx_compute_device *device) {
  tx_host *host = device->host;
  tx_context *context = host->context;
  int arch = device->gpu.facts.target.arch;
  const tx_embedded_cache *usable =
      device->embedded && device->embedded->arch == arch ? device->embedded : NULL;
  double *account = tx_charge(host, &host->costs.compile_ms);
  tx_status status = tx_protect(context, find_compiler, device);
  tx_charge(host, account);
  if (status == TX_ERROR_DEVICE && usable)
    device->compiler =
        (tx_compiler){.arch = arch, .no_nvrtc = tx_format(&host->lasting, "%s", tx_reason(context))};
  else if (status == TX_ERROR_DEVICE && device->embedded)
    TX_REFUSE(context, status, "the saved kernels are for sm_%d, not sm_%d, and %s", device->embedded->arch,
              arch, tx_reason(context));
  else if (status != TX_OK)
    tx_fail_again(context);
  device->compiler.embedded = usable;
}

static void select_gpu(void *argument) {
  tx_compute_device *device = argument;
  tx_context *context = device->host->context;
  int count = tx_gpu_start_driver(context, &device->gpu);
  if (device->ordinal < 0)
    device->ordinal = tx_shares_one_gpu() ? 0 : device->world.meeting.local_rank % count;
  if (device->ordinal >= count)
    TX_REFUSE(context, TX_ERROR_DEVICE, "there is no cuda:%d; the last GPU is cuda:%d", device->ordinal,
              count - 1);
  tx_gpu_select(context, &device->gpu, device->ordinal);
}

static void open_gpu(void *argument) {
  tx_compute_device *device = argument;
  select_gpu(device);
  choose_compiler(device);
  const char *name = tx_format(&device->host->lasting, "cuda:%d", device->ordinal);
  tx_gpu_open(device->host->context, &device->gpu);
  device->name = name;
}

static void choose_device(tx_compute_device *device) {
  tx_context *context = device->host->context;
  if (device->may_be_gpu) {
    tx_status status = tx_protect(context, open_gpu, device);
    if (status == TX_OK)
      return;
    tx_gpu_close(&device->gpu);
    if (!device->may_be_cpu || tx_has_peers(&device->world) || status != TX_ERROR_DEVICE)
      tx_fail_again(context);
    tx_note(device->host, "note: running on the CPU, since %s", tx_reason(context));
  }
  device->name = "cpu";
}

void tx_use_device(tx_compute_device *device) {
  if (!device->name)
    choose_device(device);
  if (tx_on_gpu(device))
    tx_gpu_enter(device->host->context, &device->gpu);
}

tx_gpu_facts tx_probe_device(const tx_compute_device *device) {
  tx_compute_device probe = {.host = device->host, .ordinal = device->ordinal};
  if (device->may_be_gpu && tx_protect(device->host->context, select_gpu, &probe) == TX_OK)
    return probe.gpu.facts;
  return (tx_gpu_facts){.target = tx_target_for(USUAL_ARCH)};
}
