// Which products decode their weights or scale their blocks, and that the graph keeps its values.
#include "passes/schedule/matmul/matmul.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(quantised, .fini = test_release);

// Of the run's last product on the tensor cores; or NULL.
static const tx_product_form *form_of(const char *text) {
  const tx_plan *plan = plan_of(text);
  const tx_matmul *matmul = NULL;
  TX_EACH (kernel, plan->kernels)
    matmul = takes(*kernel, "matmul") ? lowered(*kernel)->lowered : matmul;
  return matmul ? matmul->forms : NULL;
}

#define LEVELS                                                                      \
  "weights q: u8[N, K // 2]; weights s, b: bf16[N, K // 64]; input x: bf16[M, K]\n" \
  "def nibble(q, k) = i32((q >> (4 * (k % 2))) & 15)\n"
#define WEIGHTS(VALUE) "w[n, k < K] = " VALUE "\noutput y = x @ transpose(w)"
#define LEVEL "nibble(q[n, k // 2], k)"
#define LARGE "size M = 16, N = 4096, K = 4096\n" LEVELS

static tx_decoding decoding_of(const char *text) {
  const tx_product_form *form = form_of(text);
  cr_assert(form && tx_decodes(form), "%s", text);
  return *form->a.conversion.decoded->decoding;
}

Test(quantised, levels_plus_a_whole_number_are_decoded_in_pairs) {
  tx_decoding found = decoding_of(LARGE WEIGHTS("s[n, k // 64] * (" LEVEL " - 8)"));
  cr_expect(found.is_affine && found.bits == 4 && found.group == 64 && found.coefficients == 1);
  found = decoding_of(LARGE WEIGHTS("(" LEVEL " - i32(q[n, k // 128] & 15)) * s[n, 0] + b[n, 0]"));
  cr_expect(found.is_affine && found.has_offset && found.has_bias && found.group == 128);
}

Test(quantised, a_difference_that_16_bits_would_round_is_taken_in_f32) {
  cr_expect_not(decoding_of(LARGE WEIGHTS("(" LEVEL " - b[n, k // 64]) * s[n, k // 64]")).is_affine);
  cr_expect_not(decoding_of(LARGE WEIGHTS("(" LEVEL " - 1000) * s[n, k // 64]")).is_affine);
}

Test(quantised, scales_for_fewer_than_16_terms_are_not_decoded) {
  cr_expect_not(tx_decodes(form_of(LARGE WEIGHTS(LEVEL " * s[n, k // 8 % 64]"))));
}

Test(quantised, inputs_are_not_shuffled) {
  cr_expect_not(tx_decodes(form_of("input q: i8[4096, 4096]; input x: bf16[16, 4096]; output y = x @ q")));
}

Test(quantised, one_row_stays_off_the_tensor_cores) {
  cr_expect_null(form_of("size M = 1, N = 4096, K = 4096\n" LEVELS WEIGHTS(LEVEL " * s[n, k // 64]")));
  decoding_of("size M = 2, N = 4096, K = 4096\n" LEVELS WEIGHTS(LEVEL " * s[n, k // 64]"));
}

static void prepare_products(tx_graph *graph) {
  tx_prepare_products(graph, &(tx_variant){.target = tx_target_for(90)});
}

// The levels are small and the scales powers of two, so that rounding the operand changes nothing.
Test(quantised, the_shuffled_tensors_are_read_back_in_order) {
  const char *const texts[] = {
      "size M = 16, N = 72, K = 144\n" LEVELS WEIGHTS("(" LEVEL " - 3) * bf16(1 << (q[n, k // 48] & 3))"),
      "size M = 16, N = 72, K = 144\n" LEVELS WEIGHTS("i32(q[n, k % 72]) * bf16(1 << (q[n, k // 16] & 3))")};
  for (int k = 0; k < TX_COUNT(texts); k++)
    cr_expect_not_null(stage_named(PASSES(texts[k], prepare_products), "levels"), "%s", texts[k]);
}

#define FP8 "input a: f8e4m3[256, 512]; input v: f8e4m3[256, 512]; input s, t: f32[256, 4]\n"
#define BLOCKS "p[m, n, g < 4] = f32(sum[k < 128](a[m, 128 * g + k] * v[n, 128 * g + k]))\n"
#define SCALED(COLUMN) "output y[m, n] = sum[g](p[m, n, g] * s[m, g] * t[" COLUMN ", g])"

Test(quantised, sums_of_blocks_are_joined_unless_they_are_needed) {
  cr_expect_eq(count_stages(PASSES(FP8 BLOCKS SCALED("n"), tx_join_block_sums), TX_STAGE_REDUCE), 1);
  cr_expect_eq(
      count_stages(PASSES(FP8 BLOCKS SCALED("n") "; output z = p", tx_join_block_sums), TX_STAGE_REDUCE), 2);
}

Test(quantised, columns_must_share_their_scales) {
  cr_expect_eq(form_of(FP8 BLOCKS SCALED("n // 64"))->scales.columns, 64);
  cr_expect_null(form_of(FP8 BLOCKS SCALED("n // 32"))->scales.by_row);
}
