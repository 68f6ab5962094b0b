// What becomes one attention kernel, and what the plan says where it does not. tests/kernels/attentions.py
// checks the kernels' values.
#include "codegen/codegen.h"
#include "ir/attention_backward.h"
#include "ir/print.h"
#include "passes/schedule/attention.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(attention, .fini = test_release);

static tx_variant variant_for(int arch) { return (tx_variant){.target = tx_target_for(arch)}; }

static void fuse_attention(tx_graph *graph) {
  tx_variant variant = variant_for(90);
  tx_fuse_attention(graph, &variant);
}

#define SMALL                                                                                               \
  "input q: f16[4, 20, 16]; input k, v: f16[2, 24, 16]\ns[h, i, j] = sum[d](q[h, i, d] * k[h // 2, j, d]) " \
  "/ 3\n"
#define MIXED(weight) "output o[h, i, e] = sum[j]((" weight ") * v[h // 2, j, e])\n"

Test(attention, the_rewritten_stages_have_the_same_values) {
  static const char *const programs[] = {
      SMALL MIXED("softmax(s)[h, i, j]"),
      SMALL "output o[h, i < 20, e] = sum[j](exp(s[h, 19 - i, j]) * v[h // 2, j, e])",
      SMALL "output l = logsumexp(s)\n" MIXED("exp(s[h, i, j] - l[h, i])"),
      SMALL "output m[h, i] = max[j](s[h, i, j] * 2)\n" MIXED("exp2((s[h, i, j] - m[h, i]) / 5) * (j + h)"),
      SMALL "t[h, i, j] = s[h, i, j] + where(j < i, 0, -inf)\n" MIXED("softmax(t)[h, i, j]"),
      SMALL "p[h, i, j] = where(j < i, exp(s[h, i, j]), 0) * j; output z[i, h] = sum[j](p[h, i, j])\n" MIXED(
          "p[h, i, j]"),
      "input q, k, v: f32[2, 50, 16]; output o = softmax(q @ transpose(k)) @ v",
      SMALL "t[h, i, j] = where(j > i, -inf, s[h, i, j])\n" MIXED("sigmoid(t[h, i, j]) / 24"),
  };
  for (int k = 0; k < TX_COUNT(programs); k++) {
    const tx_graph *graph = PASSES(programs[k], tx_simplify, fuse_attention);
    int own = 0;
    TX_EACH (stage, graph->stages) {
      own += (*stage)->owner != NULL;
      cr_expect((*stage)->owner || (*stage)->kind != TX_STAGE_REDUCE, "%s", programs[k]);
    }
    cr_expect_geq(own, 3, "%s", programs[k]);
  }
}

#define HEADS(type, length, size) "input q, k, v: " type "[16, " length ", " size "]; s = q @ transpose(k)\n"
#define USUAL HEADS("bf16", "4096", "128")

Test(attention, nothing_grows_with_the_square_of_the_length) {
  for (int arch = 80; arch <= 120; arch += 10) {
    const tx_plan *plan =
        plan_under(HEADS("f16", "131072", "256") "t[h, i, j] = where(j <= i, s[h, i, j], -inf)\n"
                                                 "output o = softmax(t) @ v; output l = logsumexp(t)",
                   NULL, variant_for(arch));
    cr_assert_eq(plan->kernels.count, 1);
    cr_expect_eq(plan->scratch_bytes, 0);
    const tx_kernel *kernel = plan->kernels.items[0];
    TX_EACH (schedule, kernel->schedules) {
      const tx_code *code = tx_emit_kernel(plan, kernel, schedule);
      cr_expect_eq(code->workspace_bytes, 0);
      cr_expect_leq(code->shared_bytes, (size_t)plan->variant.target.shared_bytes);
    }
  }
}

Test(attention, the_plan_says_why_not) {
  static const struct {
    const char *text, *reason;
  } cases[] = {
      {HEADS("f64", "512", "64") "output o = softmax(s) @ v", "it is in f64"},
      {HEADS("bf16", "512", "640") "output o = softmax(s) @ v", "more than 576 elements"},
      {"input q: f32[8, 64]; input k, v: f32[4096, 64]; output o = softmax(q @ transpose(k)) @ v",
       "too few queries to pay"},
      {USUAL "output p = softmax(s); output o = p @ v", "something else needs the scores"},
      {USUAL "output o = softmax(s) @ v; output z[h, i] = sum[j](s[h, i, j])", "one maximum and one sum"},
  };
  for (int k = 0; k < TX_COUNT(cases); k++) {
    tx_writer text = {.context = &test_context};
    tx_print_plan(&text, plan_of(cases[k].text));
    cr_expect(strstr(tx_written(&text), cases[k].reason) && !strstr(tx_written(&text), ": attention over"),
              "%s", tx_written(&text));
  }
}

static int count_kernels_of(const tx_plan *plan, const char *kind) {
  int count = 0;
  TX_EACH (kernel, plan->kernels) {
    if (strcmp((*kernel)->template->name, kind) != 0)
      continue;
    count++;
    TX_EACH (schedule, (*kernel)->schedules)
      cr_expect_leq(tx_emit_kernel(plan, *kernel, schedule)->shared_bytes,
                    (size_t)plan->variant.target.shared_bytes);
  }
  return count;
}

Test(attention, in_f32_takes_the_heads_that_shared_memory_holds) {
  static const struct { int arch, largest; } gpus[] = {{80, 192}, {86, 128}, {90, 256}};
  for (int k = 0; k < TX_COUNT(gpus); k++)
    for (int size = 64; size <= 256; size += 64) {
      const char *text = tx_format(
          &test_context,
          HEADS("f32", "32768",
                "%d") "o = softmax(s) @ v; loss = sum[...](o[...] ** 2)\n"
                      "output dq = grad(loss, q); output dk = grad(loss, k); output dv = grad(loss, v)",
          size);
      const tx_plan *plan = plan_under(text, NULL, variant_for(gpus[k].arch));
      bool fits = size <= gpus[k].largest;
      cr_expect_eq(count_kernels_of(plan, "attention"), fits, "%d on sm_%d", size, gpus[k].arch);
      cr_expect_eq(count_kernels_of(plan, "attention_backward") > 0, fits);
      cr_expect_eq(plan->graph->refusals.count, !fits);
      cr_expect(!fits || plan->scratch_bytes <= (size_t)40 * 16 * 32768 * (size_t)size);
    }
}

Test(attention, splits_no_operand_that_bf16_holds) {
  const tx_plan *plan = plan_of(USUAL "output o = softmax(f32(s)) @ v");
  cr_expect_eq(count_kernels_of(plan, "attention"), 1);
  cr_expect_eq(plan->scratch_bytes, 0);
}

#define TRAINED(loss) "p = relu(x @ a) @ b; output y = grad(" loss ", a)"

Test(attention, a_perceptron_gets_no_remark) {
  static const char *const perceptrons[] = {
      "output y = gelu(x @ a) @ b",
      "output y = exp(-(x @ a) ** 2) @ b",
      "output y = relu(layer_norm(x @ a, g, g)) @ b",
      TRAINED("mean[i](log_softmax(p)[i, t[i]])"),
      TRAINED("mean[i](logsumexp(p)[i] - p[i, t[i]])"),
      TRAINED("mean[i](log(softmax(p)[i, t[i]]))"),
      TRAINED("mean[i, j]((softmax(p)[i, j] - x[i, j]) ** 2)"),
      TRAINED("sum[i, j](x[i, j] * log_softmax(p)[i, j])"),
  };
  for (int k = 0; k < TX_COUNT(perceptrons); k++) {
    const char *text =
        tx_format(&test_context, "input x, a, b: bf16[512, 512]; input g: bf16[512]; input t: i32[512]\n%s",
                  perceptrons[k]);
    cr_expect_eq(plan_of(text)->graph->refusals.count, 0, "%s", perceptrons[k]);
  }
}

static const tx_kernel *only_kernel(const char *text) {
  const tx_plan *plan = plan_of(text);
  cr_assert_eq(plan->kernels.count, 1, "%s", text);
  return plan->kernels.items[0];
}

static bool is_paired(const tx_kernel *kernel) {
  return ((const tx_attention_params *)kernel->schedules.items->params)->paired;
}

Test(attention, the_tiles_of_a_triangle_are_paired) {
  cr_expect_not(is_paired(only_kernel(USUAL "output o = softmax(s) @ v")));
  for (int size = 64; size <= 128; size *= 2)
    cr_expect(is_paired(only_kernel(tx_format(
        &test_context,
        HEADS("bf16", "4096", "%d") "t[h, i, j] = where(j <= i, s[h, i, j], -inf); output o = softmax(t) @ v",
        size))));
}

Test(attention, decoding_reads_each_key_once_with_the_whole_gpu) {
  const tx_kernel *kernel = only_kernel("input q: bf16[24, 128]; input k, v: bf16[4, 30000, 128]\n"
                                        "s[h, j] = sum[d](q[h, d] * k[h // 6, j, d])\n"
                                        "output o[h, e] = sum[j](softmax(s)[h, j] * v[h // 6, j, e])");
  const tx_product_form *form = ((const tx_lowered_attention *)lowered(kernel)->lowered)->forms;
  cr_expect_eq(tx_axis_size(form, form->rows[0]), 6);
  cr_expect_geq(4 * kernel->schedules.items->split, 100);
}

Test(attention, a_long_sequence_among_short_ones_is_split) {
  const tx_plan *plan =
      plan_of("input q: bf16[32, 32, 128]; input k, v: bf16[999, 16, 8, 128]; input page: i32[32, 512]; "
              "input n: i32[32]\n"
              "s[b, h, j < 8192] = where(j < n[b], sum[d](q[b, h, d] * k[page[b, j // 16], j % 16, h // 4, "
              "d]), -inf)\n"
              "output o[b, h, e] = sum[j](softmax(s)[b, h, j] * v[page[b, j // 16], j % 16, h // 4, e])");
  cr_assert_eq(plan->kernels.count, 2);
  cr_expect_str_eq(plan->kernels.items[0]->name, "checked");
  TX_EACH (schedule, plan->kernels.items[1]->schedules)
    cr_expect_geq(schedule->split, 4);
}

Test(attention, finds_the_pages_of_a_cache_in_any_spelling) {
  static const struct {
    const char *row;
    int page;
  } cases[] = {{"t[j // 16] * 16 + j % 16", 16},
               {"j % 48 + 48 * i64(t[j // 48])", 16},
               {"t[0] + j", 128},
               {"t[j]", 1}};
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const tx_plan *plan = plan_of(
        tx_format(&test_context,
                  "input q: bf16[8, 64]; input k, v: bf16[9999, 64]; input t: i32[960]; row[j < 960] = %s\n"
                  "keys[j, d] = k[row[j], d]; values[j, d] = v[row[j], d]; output o = softmax(q @ "
                  "transpose(keys)) @ values",
                  cases[k].row));
    const tx_lowered_attention *attention = lowered(plan->kernels.items[plan->kernels.count - 1])->lowered;
    for (int product = TX_QK; product <= TX_PV; product++)
      cr_expect_eq(attention->forms[product].b.page, cases[k].page, "%s", cases[k].row);
  }
}

Test(attention, layers_and_their_gradients_share_a_table_of_verdicts) {
  const tx_plan *plan =
      plan_of("input x: bf16[16, 4096, 64]; input doc: i32[4096]; y = x\n"
              "for l < 3 {\n"
              "  s[h, i, j] = where(doc[i] == doc[j] and j <= i, (y @ transpose(y))[h, i, j], -inf)\n"
              "  y = softmax(s) @ y\n"
              "}\noutput g = grad(sum[...](y[...] ** 2), x)");
  int tables = 0, readers = 0;
  TX_EACH (stage, plan->graph->stages)
    tables += (*stage)->name && strcmp((*stage)->name, "verdicts") == 0;
  TX_EACH (kernel, plan->kernels) {
    const tx_stage *composite = (*kernel)->composite;
    readers +=
        composite && (composite->attention ? composite->attention->verdicts : composite->backward->verdicts);
  }
  cr_expect_eq(tables, 1);
  cr_expect_eq(readers, 6);
}

Test(attention, only_a_mask_with_gaps_or_uneven_data_is_irregular) {
  static const struct {
    const char *mask;
    bool is_irregular;
  } cases[] = {{"j <= i and i - j < 99", false},  {"j <= i or j < 300", false}, {"j <= i + n[0]", false},
               {"not (j > i or j < 300)", false}, {"(i + j) % 3 == 0", false},  {"j < 4 or j >= i", true},
               {"not (j > 4 and j < i)", true},   {"j % 1024 < 128", true},     {"j < n[h]", true}};
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const tx_plan *plan = plan_of(tx_format(
        &test_context,
        USUAL "input n: i32[16]; t[h, i, j] = where(%s, s[h, i, j], -inf); output o = softmax(t) @ v",
        cases[k].mask));
    const tx_lowered_attention *attention = lowered(plan->kernels.items[plan->kernels.count - 1])->lowered;
    cr_expect_eq(attention->is_irregular, cases[k].is_irregular, "%s", cases[k].mask);
  }
}

Test(attention, its_result_keeps_its_type_for_the_next_product) {
  const tx_plan *plan = plan_of(USUAL "input w: bf16[128, 512]; output y = (s @ v) @ w");
  cr_assert_eq(plan->kernels.count, 2);
  cr_expect_eq(plan->kernels.items[1]->reductions.items->stage->precision_parts, 1);
}

Test(attention, a_perceptron_is_joined_only_if_its_hidden_layer_is_large) {
  for (int rows = 256; rows <= 65536; rows *= 256) {
    const tx_plan *plan = plan_of(tx_format(&test_context,
                                            "input x: bf16[%d, 128]; input a: bf16[128, 512]; input b: "
                                            "bf16[512, 128]; output y = gelu(x @ a) @ b",
                                            rows));
    cr_assert_eq(plan->kernels.count, 2);
    cr_expect_str_eq(plan->kernels.items[1]->template->name, rows == 256 ? "matmul" : "attention");
  }
}

static int count_fast_tanh(const char *dots) {
  const char *text = tx_format(&test_context,
                               "input q, k, v: bf16[256, 64]\n"
                               "output o = bf16(softmax(30 * tanh(%s / 30))) @ v",
                               dots);
  tx_plan *plan = plan_of(text);
  cr_assert_str_eq(plan->kernels.items[0]->template->name, "attention");
  return count_operations(plan->graph, TX_OP_FAST_TANH);
}

Test(attention, approximates_no_scores_that_are_converted_to_f32) {
  cr_expect_eq(count_fast_tanh("q @ transpose(k)"), 1);
  cr_expect_eq(count_fast_tanh("f32(q @ transpose(k))"), 0);
}

#define WITH_STATISTICS SMALL "output l = logsumexp(s)\n" MIXED("softmax(s)[h, i, j]")

static tx_stage *only_composite(const tx_graph *graph) {
  tx_stages stages = tx_outer_stages(graph), composites = {0};
  TX_EACH (stage, stages)
    if (tx_is_composite(*stage))
      TX_PUSH(&test_context, composites, *stage);
  cr_assert_eq(composites.count, 1);
  return composites.items[0];
}

static const char *text_of(tx_graph *graph) {
  tx_writer text = {.context = &test_context};
  tx_print_graph(&text, graph);
  return tx_written(&text);
}

Test(attention, is_one_stage_with_several_results) {
  tx_graph *graph = PASSES(WITH_STATISTICS, tx_simplify, fuse_attention);
  const tx_stage *composite = only_composite(graph);
  cr_expect_eq(composite->results.count, 3);
  cr_expect_eq(tx_stage_inputs(graph, composite).count, 3);
  cr_expect(strstr(text_of(graph), "%5, %6, %7 = attention {\n  %3: f32["), "%s", text_of(graph));
}

Test(attention, is_cloned_with_its_body) {
  tx_graph *graph = PASSES(WITH_STATISTICS, tx_simplify, fuse_attention),
           *copy = tx_graph_clone(&test_context, graph, NULL);
  const tx_stage *composite = only_composite(copy);
  cr_expect_neq(composite, only_composite(graph));
  cr_expect_eq(composite->attention->row_max->owner, composite);
  cr_expect_str_eq(text_of(copy), text_of(graph));
}

Test(attention, is_pruned_whole_or_not_at_all) {
  tx_graph *graph = PASSES(WITH_STATISTICS, tx_simplify, fuse_attention);
  int reductions = count_stages(graph, TX_STAGE_REDUCE);
  graph->results.count = 1;
  tx_graph_prune(graph);
  cr_expect_eq(count_stages(graph, TX_STAGE_REDUCE), reductions);
  graph->results.count = 0;
  tx_graph_prune(graph);
  cr_expect_eq(graph->stages.count, graph->parameters.count);
}

// Inlining `c` shows that nothing needs the output, but only once the attention is formed.
Test(attention, still_runs_for_its_statistics_alone) {
  const tx_plan *plan = plan_of(USUAL "input t: u8[4096]; c[i] = i32(t[i]); output l = logsumexp(s)\n"
                                      "output o[h, i, e] = where(c[i] > 300, (softmax(s) @ v)[h, i, e], 0)");
  cr_expect(plan->kernels.items[0]->composite);
}
