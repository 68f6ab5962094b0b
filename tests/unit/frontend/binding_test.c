// Declarations, `-D`, the caller's shapes and groups.
#include "tests/unit/frontend/program.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(bindings, .fini = test_release);

#define DEFINE(name, value) (&(tx_bindings){.definitions = {&(tx_definition){name, value}, 1, 1}})

static const char program[] = "type E = bf16; type F = E\n"
                              "size Rows = 4, T <= 8\n"
                              "input x: F[Rows, T]; input lr: f32 = 0.5; state s: E[2 * Rows]\n"
                              "output y = x * lr";

static void list_declarations(void *argument) {
  (void)argument;
  static const char text[] = "size M = 2; weights g.*; input a, b: E[M, N]";
  const char *whole = tx_format(&test_context, "type E = f16; %s", text);
  const tx_module *module = tx_parse(&test_context, "p.tx", whole, strlen(whole));
  int count = tx_module_declarations(module).count;
  const tx_declaration *declared = tx_module_declarations(module).items;
  static const tx_declaration wanted[] = {
      {"E", TX_DECLARED_TYPE, true, 0, NULL, {0}},   {"M", TX_DECLARED_SIZE, true, 0, NULL, {0}},
      {"g", TX_DECLARED_GROUP, false, 0, NULL, {0}}, {"N", TX_DECLARED_SIZE, false, 0, NULL, {0}},
      {"a", TX_DECLARED_INPUT, false, 2, "E", {0}},  {"b", TX_DECLARED_INPUT, false, 2, "E", {0}},
  };
  cr_assert_eq(count, TX_COUNT(wanted));
  for (int k = 0; k < count; k++)
    cr_expect(strcmp(declared[k].name, wanted[k].name) == 0 && declared[k].kind == wanted[k].kind &&
                  declared[k].has_default == wanted[k].has_default && declared[k].rank == wanted[k].rank,
              "declaration %d", k);
  cr_expect_str_eq(declared[count - 1].type_name, "E");
  cr_expect_eq(tx_declared_type(&test_context, module, &(tx_bindings){0}, "b"), TX_F16);
  cr_expect_eq(tx_declared_type(&test_context, module, DEFINE("E", "i8"), "b"), TX_I8);
}

Test(bindings, declarations_come_in_order_with_implied_sizes) { test_must_succeed(list_declarations, NULL); }

Test(bindings, definitions_reach_sizes_and_types) {
  cr_expect_eq(front_lower(program, DEFINE("E", "f64"))->results.items[0].stage->type, TX_F64);
  cr_expect(tx_equals(front_lower(program, DEFINE("Rows", "1_000"))->results.items[1].stage->shape[0], 2000));
  tx_graph *graph = front_lower(program, DEFINE("T", "3"));
  cr_expect_eq(graph->sizes.items[0].initial, 3);
  cr_expect_eq(graph->sizes.items[0].value->range.high, 8);
  cr_expect_eq(graph->parameters.items[1].default_value.real, 0.5);
  cr_expect_eq(graph->results.items[1].state, 2);
}

Test(bindings, a_wrong_definition_is_a_wrong_call) {
  static const char *const wrong[][3] = {
      {"rows", "2", "did you mean `Rows`?"},
      {"x", "2", "declares no size or type `x`"},
      {"Rows", "-2", "not `-2`"},
      {"Rows", "", "not ``"},
      {"Rows", "2.0", "not `2.0`"},
      {"Rows", "9223372036854775808", "from 0 to 2^63 - 1"},
      {"E", "half", "`half` is not a type"},
      {"T", "9", "`T` is at most 8, but is 9"},
  };
  for (int k = 0; k < TX_COUNT(wrong); k++)
    front_expect_error(program, DEFINE(wrong[k][0], wrong[k][1]), TX_ERROR_USAGE, wrong[k][2]);
  tx_definition twice[] = {{"E", "f16"}, {"E", "f32"}};
  front_expect_error(program, &(tx_bindings){.definitions = {twice, 2, 2}}, TX_ERROR_USAGE,
                     "`E` is defined twice");
}

Test(bindings, shapes_are_checked_against_declarations) {
  tx_known_tensor tensor = {NULL, "s", TX_BF16, 1, .shape = (int64_t[]){7, 7}};
  const tx_bindings bindings = {.tensors = {&tensor, 1, 1}};
  front_expect_error(program, &bindings, TX_ERROR_PROGRAM,
                     "`s` is given as [7], but its dimension 0 must be 8");
  tensor.rank = 2;
  front_expect_error(program, &bindings, TX_ERROR_PROGRAM,
                     "declared with 1 dimension, but is given as [7, 7]");
  tensor.name = "z";
  front_expect_error(program, &bindings, TX_ERROR_USAGE, "declares no tensor `z`");
}

static const int64_t shape[] = {3};
static tx_known_tensor members[] = {
    {"g", "body.h.0.weight", TX_F32, 1, .shape = shape},
    {"g", "body.h.0.weight.scale", TX_I8, 0, .shape = NULL},
    {"g", "body.h.1.weight", TX_F32, 1, .shape = shape},
};
static const tx_bindings checkpoint = {.tensors = {members, TX_COUNT(members), TX_COUNT(members)}};

Test(bindings, members_follow_the_declared_tensors) {
  tx_graph *graph = front_lower("weights g.*: f16; w = g.body.h[0].weight\n"
                                "state s: f32[dim(w, 0)]; s = w * w.scale",
                                &checkpoint);
  const tx_parameter *parameters = graph->parameters.items;
  cr_assert_eq(graph->parameters.count, 3);
  cr_expect_str_eq(parameters[0].name, "s");
  cr_expect_eq(graph->results.items[0].state, 0);
  cr_expect_str_eq(parameters[1].name, "g.body.h.0.weight");
  cr_expect_eq(parameters[1].stage->type, TX_F16);
  cr_expect_str_eq(parameters[2].member, "body.h.0.weight.scale");
  cr_expect_eq(parameters[2].stage->type, TX_I8);
}

Test(bindings, a_missing_member_names_the_nearest) {
  static const char *const wrong[][2] = {
      {"g.body.h[1].wieght", "did you mean `g.body.h[1].weight`?"},
      {"g.h[0].weight", "did you mean `g.body.h`?"},
      {"g.body.h[2].weight", "`g.body.h` has `0`, `1`"},
      {"reshape(g.body.h[0], -1)", "`g.body.h[0]` is a group, not a tensor"},
      {"g.body.h.0.weight", "a numbered member of a group is written `model.h[0]`"},
  };
  for (int k = 0; k < TX_COUNT(wrong); k++)
    front_expect_error(tx_format(&test_context, "weights g.*; output y = %s", wrong[k][0]), &checkpoint,
                       TX_ERROR_PROGRAM, wrong[k][1]);
  front_expect_error("weights g.*; output y = g.w", NULL, TX_ERROR_PROGRAM, "bind a checkpoint to it");
}
