#include "passes/memory/fit.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(chunk, .fini = test_release);

static tx_plan cut_plan;
static int wanted_chunks;

static void cut_z(tx_graph *graph) {
  TX_EACH (stage, graph->stages)
    (*stage)->origin = *stage;
  tx_economies economies = {0};
  TX_PUSH(&test_context, economies.cuts, (tx_wanted_cut){stage_named(graph, "z"), wanted_chunks});
  cut_plan = (tx_plan){.graph = graph};
  tx_make_cuts(&cut_plan, &economies);
}

static tx_expr as_number(void *graph, tx_expr original, tx_expr node) {
  return original->op == TX_OP_SLICE ? tx_integer(graph, original->number) : node;
}

// The evaluator knows no slices.
static void resolve_slices(tx_graph *graph) {
  TX_EACH (stage, graph->stages)
    tx_stage_rewrite(graph, *stage, as_number, graph);
}

// The values are compared on the way.
static tx_graph *cut(const char *text, int chunks) {
  wanted_chunks = chunks;
  return PASSES(text, cut_z, resolve_slices);
}

static int64_t largest_computed(const tx_graph *graph) {
  int64_t largest = 0;
  TX_EACH (stage, graph->stages)
    largest = TX_MAX(largest, (*stage)->body ? tx_stage_elements(*stage) : 0);
  return largest;
}

// Chunks are numbered through all phases.
static int count_chunks(const tx_graph *graph) {
  int last = 0;
  TX_EACH (stage, graph->stages)
    last = TX_MAX(last, (*stage)->chunk);
  return last;
}

static bool says(const char *words) {
  return cut_plan.economies.count == 1 && strstr(cut_plan.economies.items->message, words);
}

#define LOGITS "input x: f32[T, 3]; input w: f32[3, 50]; input t: i32[T]; z = x @ w\n"
#define LOSS "loss = mean[i](logsumexp(z)[i] - z[i, t[i]])\n"
#define GRADIENTS "output loss; output dx = grad(loss, x); output dw = grad(loss, w)"

Test(chunk, takes_a_loss_and_its_gradient_through_the_rows_once) {
  const tx_graph *graph = cut("size T = 32\n" LOGITS LOSS GRADIENTS, 4);
  cr_expect(says("`z` is computed in 4 chunks along its dimension 0"));
  cr_expect_eq(largest_computed(graph), 8 * 50);
  cr_expect_eq(count_chunks(graph), 4);
}

Test(chunk, leaves_the_rest_to_the_last_chunk) {
  cr_expect_eq(largest_computed(cut("size T = 31\n" LOGITS LOSS GRADIENTS, 4)), 8 * 50);
  cr_expect_eq(count_chunks(cut("size T = 31\n" LOGITS LOSS GRADIENTS, 2)), 2);
}

Test(chunk, prefers_a_few_more_chunks_that_are_equal) {
  cr_expect_eq(count_chunks(cut("size T = 35\n" LOGITS LOSS GRADIENTS, 4)), 5);
}

Test(chunk, cuts_a_bounded_size) {
  const char *text = "size T <= 23; input x: f32[T + 20, 3]; input w: f32[3, 2]; z = x @ w\n"
                     "output total[j] = sum[i](z[i, j] * z[i, j]); output top[i] = max[j](z[i, j])";
  cr_expect_eq(count_chunks(cut(text, 4)), 4);
  cr_expect(says("dimension 0"));
}

Test(chunk, comes_back_for_what_needs_a_total) {
  const tx_graph *graph = cut("size T = 32\n" LOGITS LOSS "loss = loss * loss\n" GRADIENTS, 4);
  cr_expect_eq(count_chunks(graph), 8);
  cr_expect_leq(largest_computed(graph), 32 * 13);
}

Test(chunk, takes_the_dimension_that_needs_fewest_passes) {
  cut("input x: f32[3, 32]; input w: f32[32, 3]; z = w @ x; output y[j] = sum[i](z[i, j] / sum[k](z[k, j] ** "
      "2))",
      4);
  cr_expect(says("dimension 1"));
}

Test(chunk, follows_a_reshape) {
  const tx_graph *graph =
      cut("input x: f32[4, 8, 3]; input w: f32[3, 50]; z = x @ w; flat = reshape(z, 32, 50)\n"
          "output y[i] = argmax[j](flat[i, j])",
          4);
  cr_expect_eq(largest_computed(graph), 8 * 50);
}

Test(chunk, scatters_chunk_by_chunk) {
  const tx_graph *graph =
      cut("input x: f32[32, 3]; input w: f32[3, 50]; input to: i32[32]; input y: f32[4, 50]\n"
          "z = x @ w; y[to[i], j] += z[i, j]; output y",
          4);
  cr_expect_eq(count_stages(graph, TX_STAGE_UPDATE), 4);
  cr_expect_eq(largest_computed(graph), 8 * 50);
}

Test(chunk, combines_every_kind_of_reduction) {
  cut("input x: i32[32, 2]; z[i, j] = x[i, j] * 3 - 4; output a = max[i, j](z[i, j]); output b = min[i, "
      "j](z[i, j])\n"
      "output c = prod[i, j](z[i, j]); output d = any[i, j](z[i, j] > 4); output e = all[i, j](z[i, j] > 0)",
      4);
  cr_expect(says("dimension 0"));
}

Test(chunk, does_not_cut_along_a_scan) {
  cut("input x: f32[32, 3]; input w: f32[3, 8]; z[i, j] = cumsum[i]((x @ w)[i, j]); output y = sum[i, "
      "j](z[i, j])",
      4);
  cr_expect(says("dimension 1"));
}

Test(chunk, leaves_a_tensor_that_is_needed_whole) {
  const char *near_misses[] = {"output y[i, j] = z[i, j] * z[j, i]",
                               "output y = argmax[k](reshape(z, 1024)[k])",
                               "output y[i < 31, j < 31] = z[i + 1, j] - z[i, j + 1]"};
  for (int k = 0; k < TX_COUNT(near_misses); k++) {
    const char *text =
        tx_format(&test_context, "input x: f32[32, 3]; z = x @ transpose(x); %s", near_misses[k]);
    cr_expect_eq(count_chunks(cut(text, 4)), 0, "%s", near_misses[k]);
  }
}

// `m` is read in its chunk, where it may stay in f32, and whole.
Test(chunk, does_not_round_for_only_some_readers) {
  const tx_graph *graph =
      cut("input x: bf16[32, 3]; input w, v: bf16[3, 50]; z = x @ w; m = z @ transpose(v)\n"
          "output y[i] = sum[j](z[i, j] * m[i, 0]); output u[i < 32, j] = m[31 - i, j] + 1",
          4);
  const tx_stage *whole = stage_named(graph, "m");
  cr_expect(whole->base && whole->unrounded);
}
