// Choosing the device that a program runs on, and the compiler for it.
#include "runtime/program/program.h"

static void find_compiler(void *argument) {
  tx_program *program = argument;
  const tx_gpu *gpu = &program->gpu;
  program->compiler =
      tx_compiler_for(program->context, gpu->driver_version / 1000, program->options.cache_directory,
                      gpu->facts.target.arch, TX_IMAGE_LOADABLE);
  program->compiler.nvrtc_path = tx_format(&program->lasting, "%s", program->compiler.nvrtc_path);
}

// A program that was saved for this architecture may never need NVRTC.
static void choose_compiler(tx_program *program) {
  tx_context *context = program->context;
  int arch = program->gpu.facts.target.arch;
  const tx_embedded_cache *embedded =
      program->embedded && program->embedded->arch == arch ? program->embedded : NULL;
  tx_status status = tx_protect(context, find_compiler, program);
  if (status == TX_ERROR_DEVICE && embedded)
    program->compiler =
        (tx_compiler){.arch = arch, .no_nvrtc = tx_format(&program->lasting, "%s", tx_reason(context))};
  else if (status == TX_ERROR_DEVICE && program->embedded)
    TX_REFUSE(context, status, "the saved kernels are for sm_%d, not sm_%d, and %s", program->embedded->arch,
              arch, tx_reason(context));
  else if (status != TX_OK)
    tx_fail_again(context);
  program->compiler.embedded = embedded;
}

static void open_gpu(void *argument) {
  tx_program *program = argument;
  tx_context *context = program->context;
  tx_gpu *gpu = &program->gpu;
  int count = tx_gpu_start_driver(context, gpu);
  if (program->ordinal >= count)
    TX_REFUSE(context, TX_ERROR_DEVICE, "there is no cuda:%d; the last GPU is cuda:%d", program->ordinal,
              count - 1);
  tx_gpu_select(context, gpu, program->ordinal);
  tx_charge(program, &program->costs.compile_ms);
  choose_compiler(program);
  const char *name = tx_format(&program->lasting, "cuda:%d", program->ordinal);
  tx_charge(program, &program->costs.startup_ms);
  tx_gpu_open(context, gpu);
  program->device = name;
}

static void choose_device(tx_program *program) {
  tx_context *context = program->context;
  if (program->placement != TX_ON_CPU) {
    double *account = tx_charge(program, &program->costs.startup_ms);
    tx_status status = tx_protect(context, open_gpu, program);
    tx_charge(program, account);
    if (status == TX_OK)
      return;
    tx_gpu_close(&program->gpu);
    if (program->placement == TX_ON_GPU || status != TX_ERROR_DEVICE)
      tx_fail_again(context);
    tx_note(program, tx_format(context, "note: running on the CPU, since %s", tx_reason(context)));
  }
  program->device = "cpu";
}

void tx_use_device(tx_program *program) {
  if (!program->device)
    choose_device(program);
  if (tx_on_gpu(program))
    tx_gpu_enter(program->context, &program->gpu);
}
