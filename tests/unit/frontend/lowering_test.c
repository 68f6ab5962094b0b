// The form of the IR that the passes rely on. Values are tested by tests/conformance/cases.
#include "tests/unit/frontend/program.h"
#include <criterion/criterion.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

TestSuite(lowering, .fini = test_release);

static const tx_stage *last_stage(const tx_graph *graph) {
  return graph->stages.items[graph->stages.count - 1];
}

static bool has_check(const tx_graph *graph) {
  TX_EACH (stage, graph->stages)
    if ((*stage)->body && (*stage)->body->contents & TX_HAS_CHECK)
      return true;
  return false;
}

Test(lowering, every_workload_lowers_with_places_in_its_own_text) {
  glob_t files;
  cr_assert_eq(glob("bench/workloads/*.tx", 0, NULL, &files), 0);
  for (size_t k = 0; k < files.gl_pathc; k++) {
    tx_graph *graph = front_lower(front_read_file(files.gl_pathv[k]), NULL);
    TX_EACH (stage, graph->stages)
      cr_expect_str_eq((*stage)->span.source->path, "p.tx", "%s", files.gl_pathv[k]);
  }
  globfree(&files);
}

typedef TX_VECTOR(tx_known_tensor) checkpoint;

// A layer's weight, which is a vector if it has no rows, and perhaps its bias.
static void add_layer(checkpoint *tensors, const char *name, int64_t rows, int64_t columns, bool biased) {
  const int64_t *shape = tx_duplicate(&test_context, (int64_t[]){rows, columns}, 2, sizeof *shape);
  const char *weight = tx_format(&test_context, "%s.weight", name),
             *bias = tx_format(&test_context, "%s.bias", name);
  TX_PUSH(&test_context, *tensors,
          (tx_known_tensor){"model", weight, TX_F32, rows ? 2 : 1, .shape = shape + !rows});
  if (biased)
    TX_PUSH(&test_context, *tensors, (tx_known_tensor){"model", bias, TX_F32, 1, .shape = shape + 1});
}

Test(lowering, gpt2) {
  static const struct {
    const char *name;
    int64_t rows, columns;
  } block[] = {{"ln_1", 0, 768}, {"attn.c_attn", 768, 2304}, {"attn.c_proj", 768, 768},
               {"ln_2", 0, 768}, {"mlp.c_fc", 768, 3072},    {"mlp.c_proj", 3072, 768}};
  checkpoint tensors = {0};
  add_layer(&tensors, "wte", 50257, 768, false);
  add_layer(&tensors, "wpe", 1024, 768, false);
  add_layer(&tensors, "ln_f", 0, 768, true);
  for (int layer = 0; layer < 12; layer++)
    for (int k = 0; k < TX_COUNT(block); k++)
      add_layer(&tensors, tx_format(&test_context, "h.%d.%s", layer, block[k].name), block[k].rows,
                block[k].columns, true);
  cr_assert_eq(chdir("examples"), 0); // where its import is; each test has a process of its own
  tx_graph *graph = front_lower(front_read_file("gpt2.tx"),
                                &(tx_bindings){.tensors = {tensors.items, tensors.count, tensors.capacity}});
  const tx_stage *logits = graph->results.items[0].stage;
  cr_expect(logits->type == TX_BF16 && logits->rank == 1 && tx_equals(logits->shape[0], 50257));
  int members = 0;
  TX_EACH (parameter, graph->parameters)
    members += parameter->group != NULL;
  cr_expect_eq(members, tensors.count);
  cr_expect(strstr(test_context.first_remark->text, "every setting has the program's default"));
  cr_expect_null(test_context.first_remark->next);
}

Test(lowering, a_nested_reduction_is_lifted_over_the_indices_that_it_uses) {
  tx_graph *graph = front_lower("input x: bf16[2, 3, 5]\n"
                                "output y[a, b, c] = x[a, b, c] / sum[k](x[a, k, c])",
                                NULL);
  cr_assert_eq(graph->stages.count, 3);
  const tx_stage *sum = graph->stages.items[1];
  cr_expect(sum->kind == TX_STAGE_REDUCE && sum->rank == 2 && sum->depth == 3 && !sum->name);
  cr_expect(tx_equals(sum->shape[0], 2) && tx_equals(sum->shape[1], 5));
  cr_expect(sum->type == TX_BF16 && sum->unrounded);
  cr_expect_str_eq(last_stage(graph)->name, "y");
  cr_expect_eq(last_stage(graph)->type, TX_BF16);
}

Test(lowering, only_the_weak_floats_that_reach_f64_are_f64) {
  tx_graph *graph = front_lower("input x: f64[3]; input p: u8[3]\n"
                                "near = p / 255; far = p / 3; twice = near * 2\n"
                                "output y = x + twice; output z = f32(x) + far",
                                NULL);
  int seen = 0;
  TX_EACH (stage, graph->stages)
    if ((*stage)->name && strlen((*stage)->name) > 1) {
      cr_expect_eq((*stage)->type, strcmp((*stage)->name, "far") == 0 ? TX_F32 : TX_F64, "%s",
                   (*stage)->name);
      seen++;
    }
  cr_expect_eq(seen, 3);
}

static tx_dtype weak_type(const char *definitions) {
  const char *text = tx_format(
      &test_context, "input p: u8[300, 300]; input n: i32[300]; %s; output y = f32(w)", definitions);
  tx_graph *graph = front_lower(text, NULL);
  TX_EACH (stage, graph->stages)
    if ((*stage)->name && strcmp((*stage)->name, "w") == 0)
      return (*stage)->type;
  return TX_BOOL;
}

Test(lowering, a_weak_float_is_f64_only_if_a_large_integer_may_enter_it) {
  static const char *const small[] = {"q = i32(p & 15) - 8; w = q * 0.1",
                                      "w = p / sum[i](n[i] > 0)",
                                      "w = p - mean[i, j](p[i, j])",
                                      "w = (n % 1000) ** 2 / 7",
                                      "w = [1, -2][p[0, 0]] * 0.5",
                                      "w = argmax[i](n[i]) / 2",
                                      "w = where(n > 0, 0.0, -10 ** 9)",
                                      "c[k < 9] = 0; c[n[i]] += 1; w = c / 300",
                                      "w = n * f32(0.5)"};
  static const char *const large[] = {"w = n / 2", "w = sum[i, j](p[i, j]) / 2", "w = mean[i](n[i])",
                                      "w = p * 0.5 + 16777217", "q = p * 70000; w = sqrt(q)"};
  for (int k = 0; k < TX_COUNT(small); k++)
    cr_expect_eq(weak_type(small[k]), TX_F32, "%s", small[k]);
  for (int k = 0; k < TX_COUNT(large); k++)
    cr_expect_eq(weak_type(large[k]), TX_F64, "%s", large[k]);
}

Test(lowering, a_read_is_checked_only_if_it_may_miss) {
  static const struct {
    const char *element;
    bool checked;
  } reads[] = {
      {"where(i < N // 2, x[i + N // 2], x[i - N // 2])", false},
      {"sum[j < N](where(j <= i, x[i - j], 0))", false},
      {"i == 0 or x[i - 1] > 0", false},
      {"x[i * 3] ?? x[i - 1]", false},
      {"x[ids[i] % N] + x[u8(ids[i])]", false},
      {"sum[t < T](v[T - 1 - t] + where(t > 0, v[t - 1], 0))", false},
      {"sum[j < 0](x[-1])", false},
      {"x[ids[i]]", true},
      {"where(ids[i] > 0, x[i + 1], 0)", true},
      {"v[T - 1]", true},
  };
  for (int k = 0; k < TX_COUNT(reads); k++) {
    const char *text = tx_format(&test_context,
                                 "size N = 1 << 24, T <= 1 << 20\n"
                                 "input x: f32[N]; input ids: i32[N]; input v: f32[T]; output y[i < N] = %s",
                                 reads[k].element);
    cr_expect_eq(has_check(front_lower(text, NULL)), reads[k].checked, "%s", reads[k].element);
  }
}
