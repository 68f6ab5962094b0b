#include "codegen/tensor_core/wgmma.h"

static const char *ptx_types(tx_dtype type) {
  switch (type) {
  case TX_F16: return "k16.f32.f16.f16";
  case TX_BF16: return "k16.f32.bf16.bf16";
  case TX_F32: return "k8.f32.tf32.tf32";
  case TX_F8E4M3: return "k32.f32.e4m3.e4m3";
  case TX_F8E5M2: return "k32.f32.e5m2.e5m2";
  case TX_I8: return "k32.s32.s8.s8";
  default: return "k32.s32.u8.u8";
  }
}

// PTX wants every register spelled out. The operands after the accumulators have these constraints.
static void write_asm(tx_writer *text, tx_dtype type, int count, const char *accumulates,
                      const char *operands, const char *constraints) {
  tx_write(text,
           "  asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %s, 0; wgmma.mma_async.sync.aligned.m64n%d%s {\"",
           accumulates, 2 * count, ptx_types(type));
  for (int k = 0; k < count; k++)
    tx_write(text, "%s%%%d%s%s", k % 16 ? "" : "\n    \"", k, k + 1 < count ? "," : "",
             k % 16 == 15 || k + 1 == count ? "\"" : "");
  tx_write(text, "\n    \"}, %s; }\" :", operands);
  for (int k = 0; k < count; k++)
    tx_write(text, "%s\"+%c\"(d[%d])%s", k % 8 ? " " : "\n    ", tx_is_float(type) ? 'f' : 'r', k,
             k + 1 < count ? "," : "");
  tx_write(text, "\n    : %s);\n", constraints);
}

void tx_define_wgmma(tx_emitter *emitter, tx_dtype type, int columns, tx_wgmma_operand a,
                     tx_wgmma_operand b) {
  tx_context *context = emitter->context;
  int n = columns / 2;
  tx_writer text = {.context = context};
  tx_write(&text, "#ifdef __CUDA_ARCH__\ntemplate <> __device__ inline void ");
  if (a == TX_IN_REGISTERS) {
    tx_write(&text, "wgmma_rs<Operand::of_%s, %d>(float (&d)[%d], const u32 *a, u64 b, int accumulates) {\n",
             tx_operand_name(type), b, n);
    write_asm(&text, type, n, tx_format(context, "%%%d", n + 5),
              tx_format(context, "{%%%d, %%%d, %%%d, %%%d}, %%%d, p, 1, 1%s", n, n + 1, n + 2, n + 3, n + 4,
                        tx_type_bytes(type) == 2 ? tx_format(context, ", %d", b) : ""),
              "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b), \"r\"(accumulates)");
  } else {
    tx_write(&text, "wgmma<Operand::of_%s, %d, %d>(%s (&d)[%d], u64 a, u64 b, int accumulates) {\n",
             tx_operand_name(type), a, b, tx_accumulator_type(type), n);
    const char *scales = tx_is_float(type) ? ", 1, 1" : "",
               *transposes = tx_type_bytes(type) == 2 ? tx_format(context, ", %d, %d", a, b) : "";
    write_asm(&text, type, n, tx_format(context, "%%%d", n + 2),
              tx_format(context, "%%%d, %%%d, p%s%s", n, n + 1, scales, transposes),
              "\"l\"(a), \"l\"(b), \"r\"(accumulates)");
  }
  TX_PUSH(context, emitter->code->preludes, tx_format(context, "%s}\n#endif\n", tx_written(&text)));
}

static tx_register_budget budget_of(const tx_tiling *tiling) {
  return tx_converts_b(tiling->form) ? tx_wgmma.converting_registers
                                     : tx_wgmma.registers[tiling->tile->warps / tx_wgmma.warps];
}

const char *tx_open_producers(const tx_tiling *tiling, const char *type) {
  tx_emitter *emitter = tiling->emitter;
  int registers = budget_of(tiling).producer;
  tx_open(emitter, "if (thread == 32)");
  for (int k = 0; k < emitter->code->arguments.count; k++)
    if (emitter->code->arguments.items[k].kind == TX_ARGUMENT_TENSOR_MAP)
      TX_LINE(emitter, "prefetch_tensor_map(%s);", emitter->parameters.items[k]);
  tx_close(emitter);

  TX_LINE(emitter, "const int warp = warp_index() - %d;", tx_wgmma.producer_warps);
  TX_LINE(emitter, "%s mainloop(shared_array<char>(0), warp);", type);
  tx_await_inputs(emitter);
  tx_open(emitter, "if (warp < 0)");
  if (registers)
    TX_LINE(emitter, "setmaxnreg_dec<%d>();", registers);
  return "mainloop";
}

void tx_open_producer_warp(tx_emitter *emitter, int number, bool has_one_thread) {
  if (number > 0)
    tx_close(emitter);
  tx_open(emitter, tx_format(emitter->context, "%sif (warp == %d%s)", number ? "else " : "",
                             number - tx_wgmma.producer_warps, has_one_thread ? " && elect_one()" : ""));
}

tx_expr tx_open_consumers(const tx_tiling *tiling) {
  int registers = budget_of(tiling).consumer;
  tx_close(tiling->emitter);
  tx_close(tiling->emitter);
  tx_open(tiling->emitter, "else");
  if (registers)
    TX_LINE(tiling->emitter, "setmaxnreg_inc<%d>();", registers);
  return tx_named_index(tiling->emitter, "warp", tiling->tile->warps);
}
