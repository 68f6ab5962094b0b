#include "ir/print.h"
#include "tests/unit/ir/fixture.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(ir_print, .init = ir_begin, .fini = ir_end);

static const char *graph_text(void) {
  tx_writer writer = {.context = &ir_context};
  tx_print_graph(&writer, ir_graph);
  return tx_written(&writer);
}

Test(ir_print, an_extent_reads_as_it_would_be_written) {
  tx_expr size = ir_bounded_size("T", 1024), one = ir_number(1), two = ir_number(2);
  cr_expect_str_eq(tx_expr_text(ir_graph, IR_OP(ADD, size, size)), "2 * T");
  cr_expect_str_eq(tx_expr_text(ir_graph, IR_OP(SUBTRACT, size, one)), "T - 1");
  cr_expect_str_eq(tx_expr_text(ir_graph, IR_OP(SUBTRACT, ir_number(1024), size)), "1024 - T");
  tx_expr half = IR_OP(FLOOR_DIVIDE, IR_OP(ADD, size, one), two);
  cr_expect_str_eq(tx_expr_text(ir_graph, IR_OP(MULTIPLY, half, ir_number(3))), "3 * ((T + 1) // 2)");
}

Test(ir_print, shows_each_kind_of_stage) {
  tx_expr size = ir_bounded_size("T", 8), t = tx_fresh_index(ir_graph, size), j = ir_index(2);
  tx_stage *x = IR_INPUT("x", TX_BF16, size, ir_number(2));
  tx_stage *seen = ir_parameter(TX_PARAMETER_STATE, "seen", TX_F32, 1, IR_LIST(ir_number(2)));
  tx_stage *table =
      tx_stage_table(ir_graph, TX_F32, seen->shape, 1, (tx_scalar[]){{.real = 1}, {.real = -0.5}});
  tx_stage *m = tx_stage_reduce(ir_graph, TX_BF16, TX_COMBINE_MAX, IR_LIST(t, j), 1, 2, IR_READ(x, t, j));
  m->name = "m";
  tx_expr shifted = IR_OP(SUBTRACT, IR_READ(x, t, j), IR_READ(m, t));
  ir_result(
      "y",
      tx_stage_scan(ir_graph, TX_F32, TX_COMBINE_SUM, IR_LIST(t, j), 2, 1, IR_OP(MULTIPLY, shifted, shifted)),
      -1);
  ir_result("seen", tx_stage_update(ir_graph, seen, TX_COMBINE_SUM, &j, 1, &j, IR_OP(EXP, IR_READ(table, j))),
            1);
  cr_expect_str_eq(graph_text(), "size T <= 8\n"
                                 "input x: bf16[T, 2]\n"
                                 "state seen: f32[2]\n"
                                 "%2: f32[2] = [1.0, -0.5]\n"
                                 "m%3: bf16[T] = max[i1 < 2](x[i0, i1])\n"
                                 "%4: f32[T, 2] = {\n"
                                 "  $0 = x[i0, i1] - m%3[i0]\n"
                                 "  cumsum[i1]($0 * $0)\n"
                                 "}\n"
                                 "%5: f32[2] = update[i0 < 2](seen[i0] += exp(%2[i0]))\n"
                                 "output y = %4\n"
                                 "next seen = %5\n");
}

Test(ir_print, shared_parts_are_not_expanded) {
  tx_expr value = tx_read(ir_graph, ir_parameter(TX_PARAMETER_INPUT, "c", TX_F32, 0, NULL), NULL);
  for (int k = 0; k < 100; k++)
    value = IR_OP(MULTIPLY, value, value);
  tx_stage_map(ir_graph, TX_F32, NULL, 0, value);
  cr_expect_lt(strlen(graph_text()), 4000);
  cr_expect_lt(strlen(tx_expr_text(ir_graph, value)), 1000);
}
