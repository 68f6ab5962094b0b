// The one kernel that a loop in a CUDA graph needs beside those of its rounds.
#include "codegen/codegen.h"

const tx_code *tx_emit_stride_kernel(tx_context *context, const tx_target *target) {
  tx_code *code = TX_NEW(context, tx_code);
  *code = (tx_code){.name = "next_stride",
                    .head = "extern \"C\" __global__ void __launch_bounds__(1)\n",
                    .threads = 1,
                    .cluster = 1,
                    .is_dependent_launch = tx_target_can(target, TX_CAN_DEPENDENT_LAUNCH)};
  code->tail = tx_format(context,
                         "(u64 handle, i64 *round, i64 stride,\n"
                         "    i64 end, const i64 *count, const u8 *condition) {\n"
                         "%s"
                         "  const i64 next = stride ? *round + stride : 0;\n"
                         "  const bool holds = (!count || next < *count) && (!condition || *condition);\n"
                         "  *round = next;\n"
                         "  set_graph_condition(handle, next < end && holds);\n"
                         "}\n",
                         code->is_dependent_launch ? "  await_earlier_kernels();\n" : "");
  for (size_t k = 0; k < sizeof(tx_stride_arguments) / sizeof(uint64_t); k++)
    TX_PUSH(context, code->arguments, (tx_argument){.kind = TX_ARGUMENT_NUMBER});
  return code;
}
