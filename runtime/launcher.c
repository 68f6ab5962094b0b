#include "runtime/launcher.h"
#include "runtime/work.h"
#include <inttypes.h>
#include <string.h>

// What a kernel may have without asking.
enum { PLAIN_SHARED_BYTES = 48 << 10, PORTABLE_CLUSTER = 8 };

tx_key tx_code_key(const tx_code *code) {
  tx_key key = {0};
  tx_key_add_text(&key, code->head);
  tx_key_add_text(&key, code->tail);
  return key;
}

static bool same_key(const void *a, const void *b) { return memcmp(a, b, sizeof(tx_key)) == 0; }

const int *tx_first_equals(tx_context *context, const tx_key *keys, int count) {
  int *firsts = TX_NEW_ARRAY(context, int, count);
  tx_map seen = {0};
  for (int k = 0; k < count; k++) {
    const tx_key *first = tx_map_get_hashed(&seen, &keys[k], keys[k].low, same_key);
    if (!first)
      tx_map_put_hashed(context, &seen, &keys[k], keys[k].low, same_key, &keys[k]);
    firsts[k] = first ? (int)(first - keys) : k;
  }
  return firsts;
}

tx_launcher tx_launcher_new(tx_context *context, CUfunction function, const tx_code *code) {
  int count = code->arguments.count;
  tx_launcher launcher = {.code = code,
                          .function = function,
                          .values = TX_NEW_ARRAY(context, uint64_t, count),
                          .arguments = TX_NEW_ARRAY(context, void *, count)};
  for (int k = 0; k < count; k++)
    launcher.arguments[k] = &launcher.values[k];
  return launcher;
}

tx_launcher tx_launcher_load(tx_context *context, const tx_gpu *gpu, CUmodule module, const char *entry,
                             const tx_code *code) {
  tx_launcher launcher = tx_launcher_new(context, NULL, code);
  TX_CUDA(context, gpu, cuModuleGetFunction, &launcher.function, module, entry);
  if (code->shared_bytes > PLAIN_SHARED_BYTES)
    TX_CUDA(context, gpu, cuFuncSetAttribute, launcher.function,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, (int)code->shared_bytes);
  if (code->cluster > PORTABLE_CLUSTER)
    TX_CUDA(context, gpu, cuFuncSetAttribute, launcher.function,
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  return launcher;
}

static uint64_t value_of(const tx_argument *argument, const tx_places *places) {
  switch (argument->kind) {
  case TX_ARGUMENT_BUFFER: return places->locate(places->buffers, argument->buffer);
  case TX_ARGUMENT_SIZE: return (uint64_t)places->sizes[argument->number];
  case TX_ARGUMENT_WORKSPACE: return places->workspace;
  case TX_ARGUMENT_COUNTERS: return places->counters;
  case TX_ARGUMENT_FAULT: return places->fault;
  case TX_ARGUMENT_TENSOR_MAP: break;
  }
  return 0;
}

void tx_launcher_pack(tx_context *context, tx_launcher *launcher, const tx_places *places) {
  const tx_code *code = launcher->code;
  int64_t blocks = tx_evaluate_size(code->blocks, places->sizes);
  if (blocks < 0 || blocks > INT32_MAX)
    TX_REFUSE(context, TX_ERROR_DEVICE, "the kernel %s needs %" PRId64 " blocks, which no GPU can launch",
              code->name, blocks);
  launcher->blocks = (unsigned)blocks;
  for (int k = 0; k < code->arguments.count; k++)
    launcher->values[k] = value_of(&code->arguments.items[k], places);
}

void tx_launch_all(tx_context *context, const tx_gpu *gpu, const tx_launcher *launchers, int count,
                   CUstream stream) {
  for (int k = 0; k < count; k++) {
    const tx_launcher *launcher = &launchers[k];
    if (launcher->blocks == 0)
      continue;
    const tx_code *code = launcher->code;
    CUresult result =
        gpu->driver.cuLaunchKernel(launcher->function, launcher->blocks, 1, 1, (unsigned)code->threads, 1, 1,
                                   (unsigned)code->shared_bytes, stream, launcher->arguments, NULL);
    if (result != CUDA_SUCCESS)
      tx_gpu_fail(context, gpu, result, tx_format(context, "launching the kernel %s", code->name));
  }
}
