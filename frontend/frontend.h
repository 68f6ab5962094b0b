// From text to IR, in two steps, since shapes depend on what the caller binds in between.
#pragma once

#include "ir/graph.h"

// A parsed file with its imports. It is not changed by lowering, and may be lowered many times.
typedef struct tx_module tx_module;

// `path` names the text in messages and anchors its imports. The text is copied.
const tx_module *tx_parse(tx_context *context, const char *path, const char *text, size_t length);

// A program's files apart from any file system, the main one first. Each import leads to a position among
// them.
typedef struct {
  const char *name; // as it is written
  int file;
} tx_import;

typedef TX_VECTOR(tx_import) tx_imports;

typedef struct {
  tx_source source;
  tx_imports imports;
} tx_bundled_file;

typedef TX_VECTOR(tx_bundled_file) tx_bundle;

tx_bundle tx_module_bundle(tx_context *context, const tx_module *module);
// Opens no file. All is copied.
const tx_module *tx_parse_bundle(tx_context *context, tx_bundle bundle);

typedef enum {
  TX_DECLARED_SIZE, // also one that only a declared shape names
  TX_DECLARED_BOUNDED_SIZE,
  TX_DECLARED_TYPE,
  TX_DECLARED_AXIS, // of the mesh
  TX_DECLARED_INPUT,
  TX_DECLARED_WEIGHTS,
  TX_DECLARED_STATE,
  TX_DECLARED_GROUP, // of weights
  TX_DECLARED_STATE_GROUP,
} tx_declared_kind;

typedef struct {
  const char *name;
  tx_declared_kind kind;
  bool has_default;
  int rank;              // of a tensor, without what a `...` stands for
  const char *type_name; // from a `type` statement, if it is declared with one
  tx_span span;
} tx_declaration;

typedef TX_VECTOR(tx_declaration) tx_declarations;

// All that a caller can set or bind, in the order declared.
tx_declarations tx_module_declarations(const tx_module *module);

bool tx_module_has_mesh(const tx_module *module);

const char *tx_module_path(const tx_module *module);

// The name that the statement at this place defines, or in a `return` that of its function; else NULL.
const char *tx_module_name_at(const tx_module *module, tx_span span);

// `-D name=value`
typedef struct {
  const char *name, *value;
} tx_definition;

typedef TX_VECTOR(tx_definition) tx_definitions;

// A tensor that the caller has. Its type matters only in a group.
typedef struct {
  const char *group; // NULL for a declared tensor
  const char *name;  // in a group, the name in the checkpoint
  tx_dtype type;
  int rank;
  const int64_t *shape;
  bool is_block;         // the shape is that of one rank's part
  bool is_in_checkpoint; // it is in the file that its whole group is bound to
} tx_known_tensor;

// The config.json beside the checkpoint of a group.
typedef struct {
  const char *group, *path;
  const struct json_t *settings; // NULL if there is no such file, or if it has a problem
  const char *problem;
} tx_config;

// What a backward program is to give: the gradients by `inputs`, from those by `outputs`.
typedef TX_VECTOR(const char *) tx_tensor_names;

typedef struct {
  tx_tensor_names outputs, inputs;
} tx_gradients;

// As a backward program calls the gradient by this tensor.
const char *tx_gradient_name(tx_context *context, const char *name);
// Fails unless the module has a backward program with these inputs, as far as its declarations tell.
void tx_check_gradients(tx_context *context, const tx_module *module, const tx_gradients *gradients);

// Plain sizes that are to be lowered as bounded ones, from 2 to `headroom` times the value that they are
// given.
typedef struct {
  TX_VECTOR(const char *) names;
  int64_t headroom;
} tx_loose_sizes;

typedef struct {
  tx_definitions definitions;
  TX_VECTOR(tx_known_tensor) tensors;
  TX_VECTOR(tx_config) configs;
  const tx_gradients *gradients; // NULL but for a backward program
  tx_loose_sizes loose;
  int ranks; // 0 counts as 1
} tx_bindings;

// The type of a declared tensor, after any definitions of type names.
tx_dtype tx_declared_type(tx_context *context, const tx_module *module, const tx_bindings *bindings,
                          const char *name);

// A dimension of a declared tensor, if it is written as a number or as a size that a definition or another
// tensor gives; else -1. A size's default does not count, since a bound tensor overrides it.
int64_t tx_fixed_extent(const tx_module *module, const tx_bindings *bindings, const char *name,
                        int dimension);

// Whether binding this declared tensor would give some size its value.
bool tx_sets_a_size(const tx_module *module, const char *name);

// Checks the program and lowers it. The graph's parameters are the declared tensors in order, used or not,
// then the members of groups: all those of a state, and the weights that the program uses. Its results are
// the outputs in order, then the states, with one named `group.member` for each member of a group. A backward
// program has the gradients by outputs as its last parameters, and those by inputs as its results. Warnings
// and notes become remarks of `context`, which may differ from the module's but must not outlive it.
tx_graph *tx_lower(tx_context *context, const tx_module *module, const tx_bindings *bindings);

// Fails with TX_ERROR_PROGRAM if these values of a lowered graph's bounded sizes make an extent negative. No
// check inside the graph can see that, since nothing is computed over such a range.
void tx_check_extents(tx_context *context, const tx_graph *graph, const int64_t *sizes);
