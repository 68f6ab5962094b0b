// Groups as values: what they share, and what a user reads when one is misused.
#include "tests/unit/frontend/program.h"
#include <criterion/criterion.h>

TestSuite(groups, .fini = test_release);

static const int64_t shape[] = {3, 2};
static tx_known_tensor members[] = {
    {"model", "b.w", TX_F32, 1, .shape = shape},     {"model", "a.w", TX_F32, 2, .shape = shape},
    {"model", "a.n", TX_I32, 0, .shape = NULL},      {"model", "c.w", TX_I8, 1, .shape = shape},
    {"model", "d.w", TX_F32, 1, .shape = shape + 1},
};
static const tx_bindings checkpoint = {.tensors = {members, TX_COUNT(members), TX_COUNT(members)}};

static const char *with_model(const char *text) {
  return tx_format(&test_context, "state model.*: f32; input x: f32[3]\n%s", text);
}

Test(groups, a_state_has_every_member_in_the_order_of_their_names) {
  static const char *const names[] = {"model.a.n", "model.a.w", "model.b.w", "model.c.w", "model.d.w"};
  tx_graph *graph = front_lower(with_model(""), &checkpoint);
  cr_assert_eq(graph->results.count, TX_COUNT(names));
  TX_EACH (result, graph->results) {
    cr_expect_str_eq(result->name, names[result - graph->results.items]);
    cr_expect_eq(result->stage, graph->parameters.items[result->state].stage);
  }
}

static int derived_reductions(const char *outputs) {
  const char *text =
      tx_format(&test_context, "loss = total(tanh(tanh(model.b.w @ model.a.w) @ model.d.w)); %s", outputs);
  tx_graph *graph = front_lower(with_model(text), &checkpoint);
  int count = 0;
  TX_EACH (stage, graph->stages)
    count += (*stage)->is_derived && (*stage)->kind == TX_STAGE_REDUCE;
  return count;
}

Test(groups, gradients_of_one_loss_share_its_backward_pass) {
  int once = derived_reductions("output g = grad(loss, model)");
  cr_expect_gt(once, 0);
  cr_expect_eq(once, derived_reductions("output g = grad(loss, model); output h = grad(loss, model.b)"));
}

Test(groups, the_last_layer_gets_its_gradient_first) {
  const char *text =
      "y = tanh(model.b.w); output g = grad(total(tanh(tanh(y @ model.a.w) * model.d.w)), model)";
  tx_graph *graph = front_lower(with_model(text), &checkpoint);
  const tx_result *gradients = graph->results.items;
  cr_expect_lt(gradients[4].stage->id, gradients[1].stage->id);
  cr_expect_lt(gradients[1].stage->id, gradients[2].stage->id);
}

Test(groups, a_name_that_is_no_text_is_refused_once_it_is_used) {
  tx_known_tensor tensors[] = {{"model", "w", TX_F32, 0, .shape = NULL},
                               {"model", "caf\xe9", TX_F32, 0, .shape = NULL}};
  const tx_bindings bindings = {.tensors = {tensors, 2, 2}};
  cr_expect_eq(front_lower("weights model.*; output y = model.w", &bindings)->parameters.count, 1);
  front_expect_error("state model.*", &bindings, TX_ERROR_PROGRAM, "is not UTF-8");
}

Test(groups, misuse_is_explained) {
  static const char *const wrong[][2] = {
      {"y = model.a + model.b", "`model.a` has the member `n`, and `model.b` does not"},
      {"y = model.b + model.a", "`model.a` has the member `n`, and `model.b` does not"},
      {"y = model.c * model.b", "the member `w` is a float in `model.b`, but not in `model.c`"},
      {"y = model.b - model.d", "for the member `w`, the shapes [3] and [2] do not broadcast"},
      {"y = model * x", "for the member `a.w`, the shapes [3, 2] and [3] do not broadcast"},
      {"y = model & 1", "for the member `a.w`, `&` works on integers and bools"},
      {"y = where(model, 1, 0)", "for the member `a.w`, a condition must be bool"},
      {"y = model + \"a\"", "is a string, not a tensor"},
      {"y[i] = x[i] * model.b", "`model.b` is a group, not a tensor"},
      {"y = x[5] ?? model", "`model` is a group, not a tensor"},
      {"y = cast(x, model)", "`model` is a group, not a tensor"},
      {"y = rank(model)", "`model` is a group, not a tensor"},
      {"y = total(\"a\")", "is a string, not a tensor"},
      {"y[i] = total(x[i])", "the operand of `total` cannot use the index `i`"},
      {"y = softmax(model)", "call it on all with `each(softmax, ...)`"},
      {"y = grad(model, x)", "`model` is a group, not a tensor"},
      {"y = grad(total(model), 2 * model)", "`2 * model` is a new value"},
      {"if model > 0 { y = 1 }", "`model > 0` is a group, not a tensor"},
      {"g = 2 * model; g[0] := 1", "`g` is a group, not a tensor"},
      {"y = each()", "the first argument of `each` must be the name of a function"},
      {"y = each(sqrt(x), model)", "the first argument of `each` must be the name of a function"},
      {"y = each(sqrt, x)", "`each` needs a group"},
      {"y = each(sqr, model)", "did you mean `sqrt`?"},
      {"y = each(sqrt, model.c)", "`model.c` has no float member to call `sqrt` on"},
      {"def f(p[N]) = p\ny = each(f, model)", "for the member `a.w`, `f` needs `p[N]`"},
      {"def f(p) = \"a\"\ny = each(f, model)", "`f` gives a string, and a member must be a tensor"},
      {"def f(p) { return p, p }\ny = each(f, model)", "this has 2 results, for 1 name"},
      {"def f(p, g) = each(f, g, g)\ny = f(model, model)", "`f` may not recurse"},
      {"model = 0", "the state `model` is a group, but ends as a tensor"},
      {"model = model.a", "`model` has the member `a.n`, and `model.a` does not"},
      {"model = each(total, model)", "the state `model.a.w` is declared as [3, 2], but ends as []"},
      {"state s: f32; s = model", "the state `s` is a tensor, but ends as a group"},
      {"if x[0] > 0 { model = x }", "`model` is f32[3] by line 2, but a group by line 1"},
      {"if x[0] > 0 { model = bf16(model) }", "`model.a.w` is bf16[3, 2] by line 2, but f32[3, 2] by line 1"},
      {"state m.*: f32[x]", "a group takes its members from another group, and `x` is not one"},
      {"state m.*: f32[model, model]", "a group has the members and shapes of its checkpoint"},
      {"weights m.*: f32[model]", "a group has the members and shapes of its checkpoint"},
      {"state m.*: i32[model]", "a group's type is that of its floats"},
      {"state m.*, s: f32", "expected `.*`"},
      {"size T <= 4; input t: f32[T]; state m.*: f32[each(total, model) * t]",
       "cannot depend on a bounded size"},
      {"state other.*", "the group `other` is empty"},
      {"weights other.*; y = total(other)", "bind a checkpoint to it, as with `-i other=PATH`"},
  };
  for (int k = 0; k < TX_COUNT(wrong); k++)
    front_expect_error(with_model(wrong[k][0]), &checkpoint, TX_ERROR_PROGRAM, wrong[k][1]);
}
