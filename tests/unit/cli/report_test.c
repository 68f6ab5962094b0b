// The roofline of a kernel, on the simulator's four multiprocessors at 1 GHz.
#include "cli/report.h"
#include "tests/unit/api/client.h"

TestSuite(cli_report, .fini = client_finish);

// The multiply-adds that a multiprocessor must do in a cycle for a product to reach its roofline.
static double peak_rate(const char *type) {
  tx_context *context = &test_context;
  client_compile(tx_format(context, "input a, b: %s[4096, 4096]\noutput c = a @ transpose(b)", type));
  tx_profile plan = tx_inspect_plan(context, program, 0);
  tx_kernel_work work = plan.kernels.items[plan.kernels.count - 1].work;
  work.bytes = 0;
  tx_speed speed = tx_speed_of(&plan, work, 1);
  return 4096.0 * 4096 * 4096 / (4 * 1000 * speed.roofline);
}

Test(cli_report, a_product_is_held_to_the_peak_for_its_operands) {
  cr_assert_float_eq(peak_rate("bf16"), 2048, 1e-6);
  cr_assert_float_eq(peak_rate("i8"), 4096, 1e-6);
  cr_assert_float_eq(peak_rate("f8e4m3"), 4096, 1e-6);
  cr_assert_float_eq(peak_rate("f32"), 2048.0 / 6, 1e-6);
  cr_assert_float_eq(peak_rate("f64"), 128, 1e-6);
  client_options.tf32 = 1;
  cr_assert_float_eq(peak_rate("f32"), 1024, 1e-6);
}
