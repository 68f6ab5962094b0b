// A .tx program, from its text to CUDA C. It is parsed as a bundle, so that no import opens a file: what
// follows a form feed is `lib.tx`.
#include "codegen/codegen.h"
#include "frontend/frontend.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "runtime/formats/json.h"
#include "runtime/program/variant.h"
#include "tests/fuzz/harness.h"
#include <string.h>

static const tx_module *parse(tx_context *context, const tx_source *input) {
  static tx_import imports[] = {{"main.tx", 0}, {"lib.tx", 1}};
  const char *end = input->text + input->length, *feed = memchr(input->text, '\f', input->length);
  const char *second = feed ? feed : end;
  tx_bundled_file files[] = {
      {{"main.tx", input->text, (size_t)(second - input->text)}, {imports, TX_COUNT(imports), 0}},
      {{"lib.tx", second, (size_t)(end - second)}, {imports, TX_COUNT(imports), 0}}};
  return tx_parse_bundle(context, (tx_bundle){files, TX_COUNT(files), 0});
}

// Each size with no default is 3, and a group that is named `model` has a few members and settings.
static tx_bindings bindings_for(tx_context *context, const tx_module *module) {
  static const int64_t square[] = {4, 4};
  static const tx_known_tensor members[] = {{"model", "bias", TX_F32, 1, .shape = square},
                                            {"model", "h.0.n", TX_I32, 0, .shape = NULL},
                                            {"model", "h.0.w", TX_BF16, 2, .shape = square},
                                            {"model", "h.1.w", TX_BF16, 2, .shape = square}};
  static const char json[] =
      "{\"layers\": 2.0, \"tied\": true, \"rope\": {\"type\": \"a\", \"scales\": [1, null]}}";
  tx_bindings bindings = {0};
  const struct json_t *settings = tx_json_parse(context, json, strlen(json), &(const char *){0});
  TX_PUSH(context, bindings.configs, (tx_config){"model", "config.json", settings, NULL});
  tx_declarations declarations = tx_module_declarations(module);
  TX_EACH (declared, declarations)
    if (declared->kind == TX_DECLARED_SIZE && !declared->has_default)
      TX_PUSH(context, bindings.definitions, (tx_definition){declared->name, "3"});
    else if (declared->kind >= TX_DECLARED_GROUP && strcmp(declared->name, "model") == 0)
      for (int k = 0; k < TX_COUNT(members); k++)
        TX_PUSH(context, bindings.tensors, members[k]);
  return bindings;
}

// The runtime plans for a bucket of each bounded size, and the bound is in the last.
static const tx_interval *largest_sizes(tx_context *context, const tx_graph *graph) {
  int64_t *sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count);
  tx_interval *buckets = TX_NEW_ARRAY(context, tx_interval, graph->sizes.count);
  for (int k = 0; k < graph->sizes.count; k++) {
    tx_interval range = graph->sizes.items[k].value->range;
    sizes[k] = range.high;
    buckets[k] = tx_bucket_of(range.high, range);
  }
  tx_check_extents(context, graph, sizes);
  return buckets;
}

// The input's length picks the GPU and the schedules.
static void compile(tx_context *context, void *argument) {
  static const int architectures[] = {90, 86, 75};
  const tx_source *input = argument;
  const tx_module *module = parse(context, input);
  tx_bindings bindings = bindings_for(context, module);
  tx_graph *graph = tx_lower(context, module, &bindings);
  tx_verify(graph, "lowering");
  tx_variant variant = {.target = tx_target_for(architectures[input->length % TX_COUNT(architectures)]),
                        .sizes = largest_sizes(context, graph)};
  const tx_plan *plan = tx_plan_graph(context, graph, &variant, tx_templates);
  size_t turn = input->length / TX_COUNT(architectures);
  TX_EACH (kernel, plan->kernels)
    tx_emit_kernel(plan, *kernel, &(*kernel)->schedules.items[turn % (size_t)(*kernel)->schedules.count]);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  fuzz_attempt(compile, &(tx_source){.text = (const char *)bytes, .length = length});
  return 0;
}
