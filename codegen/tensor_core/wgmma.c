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

static void write_instruction(tx_writer *text, tx_dtype type, int count, const char *accumulates) {
  tx_write(text,
           "  asm volatile(\"{ .reg .pred p; setp.ne.b32 p, %s, 0; wgmma.mma_async.sync.aligned.m64n%d%s {\"",
           accumulates, 2 * count, ptx_types(type));
  for (int k = 0; k < count; k++)
    tx_write(text, "%s%%%d%s%s", k % 16 ? "" : "\n    \"", k, k + 1 < count ? "," : "",
             k % 16 == 15 ? "\"" : "");
  tx_write(text, "\n    \"}, ");
}

static void write_constraints(tx_writer *text, tx_dtype type, int count, const char *inputs) {
  tx_write(text, "; }\" :");
  for (int k = 0; k < count; k++)
    tx_write(text, "%s\"+%c\"(d[%d])%s", k % 8 ? " " : "\n    ", tx_is_float(type) ? 'f' : 'r', k,
             k + 1 < count ? "," : "");
  tx_write(text, "\n    : %s);\n}\n", inputs);
}

static void write_wgmma(tx_writer *text, const tx_product_form *form, int count) {
  tx_dtype type = tx_operand_type(form);
  tx_write(text, "wgmma<Operand::of_%s, %s, %s>(%s (&d)[%d], u64 a, u64 b, int accumulates) {\n",
           tx_operand_name(type), form->a.transposed ? "true" : "false",
           form->b.transposed ? "true" : "false", tx_accumulator_type(type), count);
  write_instruction(text, type, count, tx_format(text->context, "%%%d", count + 2));
  tx_write(text, "%%%d, %%%d, p%s", count, count + 1, tx_is_float(type) ? ", 1, 1" : "");
  if (tx_type_bytes(type) == 2)
    tx_write(text, ", %d, %d", form->a.transposed, form->b.transposed);
  write_constraints(text, type, count, "\"l\"(a), \"l\"(b), \"r\"(accumulates)");
}

static void write_wgmma_rs(tx_writer *text, tx_dtype type, int count) {
  tx_write(text, "wgmma_rs<Operand::of_%s>(float (&d)[%d], const u32 *a, u64 b) {\n", tx_operand_name(type),
           count);
  write_instruction(text, type, count, "1");
  tx_write(text, "{%%%d, %%%d, %%%d, %%%d}, %%%d, p, 1, 1, 1", count, count + 1, count + 2, count + 3,
           count + 4);
  write_constraints(text, type, count, "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3]), \"l\"(b)");
}

void tx_define_wgmma(tx_emitter *emitter, const tx_product_form *form, int columns, bool a_in_registers) {
  tx_writer text = {.context = emitter->context};
  tx_write(&text, "#ifdef __CUDA_ARCH__\ntemplate <> __device__ inline void ");
  if (a_in_registers)
    write_wgmma_rs(&text, tx_operand_type(form), columns / 2);
  else
    write_wgmma(&text, form, columns / 2);
  tx_write(&text, "#endif\n");
  TX_PUSH(emitter->context, emitter->code->preludes, tx_written(&text));
}

static void prefetch_maps(tx_emitter *emitter) {
  tx_open(emitter, "if (thread == 32)");
  for (int k = 0; k < emitter->code->arguments.count; k++)
    if (emitter->code->arguments.items[k].kind == TX_ARGUMENT_TENSOR_MAP)
      TX_LINE(emitter, "prefetch_tensor_map(%s);", emitter->parameters.items[k]);
  tx_close(emitter);
}

const char *tx_declare_specialized(tx_emitter *emitter, const char *type) {
  prefetch_maps(emitter);
  TX_LINE(emitter, "const int warp = warp_index() - %d;", tx_wgmma.producer_warps);
  TX_LINE(emitter, "%s mainloop(shared_array<char>(0), warp);", type);
  tx_await_inputs(emitter);
  return "mainloop";
}

void tx_open_producers(const tx_tiling *tiling) {
  int registers = tx_wgmma.registers[tiling->tile->warps / tx_wgmma.warps].producer;
  tx_open(tiling->emitter, "if (warp < 0)");
  if (registers)
    TX_LINE(tiling->emitter, "setmaxnreg_dec<%d>();", registers);
}

void tx_open_producer_warp(tx_emitter *emitter, int number, bool has_one_thread) {
  tx_open(emitter, tx_format(emitter->context, "%sif (warp == %d%s)", number ? "else " : "",
                             number - tx_wgmma.producer_warps, has_one_thread ? " && elect_one()" : ""));
}

tx_expr tx_open_consumers(const tx_tiling *tiling) {
  int registers = tx_wgmma.registers[tiling->tile->warps / tx_wgmma.warps].consumer;
  tx_close(tiling->emitter);
  tx_open(tiling->emitter, "else");
  if (registers)
    TX_LINE(tiling->emitter, "setmaxnreg_inc<%d>();", registers);
  return tx_named_index(tiling->emitter, "warp", tiling->tile->warps);
}
