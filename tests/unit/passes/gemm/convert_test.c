// Which operands a product converts as it loads them.
#include "passes/schedule/matmul/matmul.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(convert, .fini = test_release);

static const tx_variant *with_tf32(void) {
  static tx_variant variant;
  variant = (tx_variant){.target = tx_target_for(90), .tf32 = true};
  return &variant;
}

// Under a variant, or for sm_90.
static const tx_product_form *expect_form(const char *text, const tx_variant *variant, int launches) {
  const tx_plan *plan = variant ? plan_under(text, &(tx_bindings){0}, *variant) : plan_of(text);
  cr_expect_eq(plan->kernels.count, launches, "%d launches for %s", plan->kernels.count, text);
  const tx_matmul *matmul = NULL;
  TX_EACH (kernel, plan->kernels)
    matmul = takes(*kernel, "matmul") ? lowered(*kernel)->lowered : matmul;
  cr_assert_not_null(matmul, "%s", text);
  return matmul->forms;
}

#define FLOATS "input a, b: f32[512, 512]\n"

Test(convert, a_transposed_tf32_operand_passes_through_registers) {
  cr_expect_not(tx_converts(expect_form(FLOATS "output c = a @ transpose(b)", with_tf32(), 1)));
  const char *const texts[] = {FLOATS "output c = a @ b", FLOATS "output c = transpose(a) @ transpose(b)"};
  for (int k = 0; k < TX_COUNT(texts); k++) {
    const tx_product_form *form = expect_form(texts[k], with_tf32(), 1);
    cr_expect(tx_converts(form) && form->a.transposed && !tx_converts_b(form), "%s", texts[k]);
  }
  cr_expect(tx_converts_b(expect_form(FLOATS "output c = transpose(a) @ b", with_tf32(), 1)));
}

Test(convert, only_an_operand_that_is_used_little_is_split_on_load) {
  cr_expect(
      tx_converts_b(expect_form("input a, b: f32[1000000, 192]; output c = transpose(a) @ b", NULL, 1)));
  cr_expect_not(tx_converts(expect_form("input a, b: f32[16384, 16384]; output c = a @ b", NULL, 3)));
}

Test(convert, weights_are_still_prepacked) {
  const tx_product_form *form =
      expect_form("input x: f32[65536, 256]; weights w: f32[256, 256]; output y = x @ w", NULL, 2);
  cr_expect(tx_converts(form) && !tx_converts_b(form) && form->b.parts[2]->prepacked);
  cr_expect_not(tx_converts(
      expect_form("input x: f32[512, 512]; weights w: f32[512, 512]; output y = x @ w", with_tf32(), 2)));
}

#define HALVES "input x, r: bf16[4, 4096, 512]; input g: bf16[512]; input w: bf16[512, 128]\n"

Test(convert, light_work_on_an_input_needs_no_pass) {
  cr_expect(tx_converts(expect_form(HALVES "output y = relu(x) @ w", NULL, 1)));
  cr_expect(tx_converts(expect_form(HALVES "h = x * g; v = h + 1; output y = v @ w", NULL, 1)));
}

Test(convert, other_work_has_its_own_kernel) {
  cr_expect_not(tx_converts(expect_form(HALVES "output y = (x + r) @ w", NULL, 2)));
  cr_expect_not(tx_converts(expect_form(HALVES "output y = rms_norm(x, g) @ w", NULL, 2)));
  cr_expect_not(tx_converts(expect_form(HALVES "output h = relu(x); output y = h @ w", NULL, 2)));
}

Test(convert, needs_tma_and_aligned_rows) {
  expect_form(FLOATS "output c = a @ b", &(tx_variant){.target = tx_target_for(80)}, 3);
  expect_form(FLOATS "output c = a @ b", &(tx_variant){.target = tx_target_for(90), .unaligned = true}, 3);
  expect_form("input a, b: f32[511, 511]; output c = a @ b", NULL, 3);
}
