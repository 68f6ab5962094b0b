// A program is a DAG of stages. A stage has a domain of indices, and a scalar expression over reads of
// earlier stages. `@`, reshape, broadcasting and functions do not exist here; for loops, see ir/loop/loop.h.
//
// A composite stage has several results, and for a body a small DAG of inner stages, which may read those
// outside it. Later stages read its results, which are some of the inner stages, and no others. Passes may
// rewrite the expressions in it, but they move, keep or drop it whole, and it is fused as one.
#pragma once

#include "base/diagnostic.h"
#include "ir/mesh.h"
#include "ir/walk.h"

typedef enum {
  TX_STAGE_PARAMETER,          // an input, a weight or the old value of a state
  TX_STAGE_TABLE,              // numbers written out in the program
  TX_STAGE_MAP,                // stage[domain] = body
  TX_STAGE_REDUCE,             // stage[first `rank` of the domain] = combine(body) over the rest
  TX_STAGE_SCAN,               // stage[domain] = combine(body) over positions 0 to its own along `axis`
  TX_STAGE_SORT,               // stage[domain] = the body of that rank along `axis`, or its position
  TX_STAGE_RANKED,             // what the passes make of a sort (see tx_stage_ranked)
  TX_STAGE_UPDATE,             // stage = base, then stage[target] combined with body over the domain
  TX_STAGE_ATTENTION,          // a composite (see ir/attention.h)
  TX_STAGE_ATTENTION_BACKWARD, // another (see ir/attention_backward.h)
  TX_STAGE_COUNTER,            // these four mark the boundary of a loop (see ir/loop/loop.h)
  TX_STAGE_CARRIED,
  TX_STAGE_FINAL,
  TX_STAGE_STACKED,
  TX_STAGE_COLLECTIVE, // in one rank's graph: what the ranks make of their `operand` (see ir/mesh.h)
} tx_stage_kind;

typedef struct tx_loop tx_loop;

typedef TX_VECTOR(tx_stage *) tx_stages;

// On bools, MAX is `any` and MIN is `all`. ARGMAX and ARGMIN give the row-major position among the reduced
// indices. An update is by SUM, MAX, MIN or REPLACE, and drops a write that is out of range.
typedef enum {
  TX_COMBINE_SUM,
  TX_COMBINE_PRODUCT,
  TX_COMBINE_MAX,
  TX_COMBINE_MIN,
  TX_COMBINE_ARGMAX,
  TX_COMBINE_ARGMIN,
  TX_COMBINE_REPLACE,
} tx_combine;

// How a sum can be carried along with the earlier reduction that it reads (see
// passes/graph/online_reduction.c).
typedef enum { TX_ONLINE_NONE, TX_ONLINE_SOFTMAX, TX_ONLINE_VARIANCE } tx_online_form;

typedef enum { TX_BY_NETWORK, TX_BY_SELECTION, TX_BY_RADIX } tx_sort_method;

// How words are ranked, and what is known of them.
typedef struct {
  tx_sort_method method;
  int bits;      // they have no more
  int low_bit;   // those below it rise with a word's position
  uint64_t twin; // by radix, this odd word keeps its place among those that are one less; or 0
} tx_ranking;

// The body's type is tx_compute_type(type), except under ARGMAX and ARGMIN, whose stage is i64. A narrow
// float `type` allows rounding to it where the value is stored, unless the stage is `unrounded`; only
// TX_OP_CONVERT and being a result demand it.
struct tx_stage {
  tx_stage_kind kind;
  int id; // its position in the graph; a composite goes by that of its last inner stage
  tx_dtype type;
  const char *name; // the user's, or NULL
  tx_span span;

  int rank;
  const tx_expr *shape;
  int depth;
  const tx_expr *domain; // index k is tx_index(k, its extent)
  tx_expr body;
  tx_combine combine;

  int parameter;          // PARAMETER: its position among the graph's
  const tx_scalar *table; // TABLE: row-major
  int axis;               // SCAN, SORT, RANKED, STACKED
  tx_ranking ranking;     // RANKED
  tx_expr nth;            // RANKED
  tx_stage *base;         // UPDATE: of the same shape and type
  tx_expr *target;        // UPDATE: `rank` subscripts
  // REDUCE, UPDATE: NULL, or the stage is segmented. This is then an i64 over all its indices but the last,
  // of whose values only that many count. A reduction reduces that index alone.
  tx_expr length;
  double mean_length; // a guess, for the cost models; 0 if there is none

  tx_layout layout;         // as the program marks it
  tx_collective collective; // COLLECTIVE
  tx_stage *operand;        // COLLECTIVE: of the same type. Its elements count in row-major order.

  tx_stages inner, results; // of a composite, which has no type, shape or `body` of its own
  tx_dtype rounds_to;       // likewise: the narrowest type that its kernel may round to on the way
  tx_stage *owner;          // the composite that it is inside, or NULL
  const struct tx_attention *attention;         // ATTENTION
  const struct tx_attention_backward *backward; // ATTENTION_BACKWARD

  tx_loop *loop;     // whose boundary it marks, or NULL
  tx_stage *twin;    // the FINAL of a CARRIED, and the reverse
  bool is_reversed;  // STACKED: the first round is last along its axis
  bool is_filled;    // CARRIED: the rounds write all of it and read none, so its first value does not matter
  tx_loop *stays_in; // NULL, or a loop each of whose rounds must compute it, though it does not change
  tx_loop *runs_in;  // the innermost loop that it is in or marks, once the graph is pruned; or NULL
  int block;         // likewise, the number of its basic block

  // A scalar bool, or NULL. Where it is false, the stage's branch is not taken: an update writes nothing, and
  // the value of any other stage does not matter. A clone, and so the passes, do without it.
  tx_stage *taken;

  // MAP: NULL, or another form of `body`, which only derivatives look at. It may read stages that are pruned.
  tx_expr smooth_body;

  bool is_named;   // by a statement or a parameter of the user's; or it is the gradient by such a value
  bool is_derived; // `grad` made it
  bool unrounded;  // its readers must see it in f32 (see ir/analysis/rounding.h)

  bool stops;     // no derivative passes through it
  bool prepacked; // it is computed when the weights are bound, and not by each run
  bool realigns;  // it must be on a 16-byte boundary while the caller's memory is not, so no result shares it
  int64_t pitch;  // in memory, the elements from one row to the next if there is a gap between them; or 0
  bool is_part;   // UPDATE: it fills a slice that no other does (passes/graph/concatenation.c)
  bool is_blank;  // MAP: its updates fill all of it, so it is never computed

  // In a plan's graph (see passes/memory/).
  const tx_stage *origin; // the stage of the program's own graph that it comes from or serves, or NULL
  int chunk;              // the one that it belongs to, numbered from 1 through all cuts; or 0
  bool is_running_total;  // over the chunks so far, which overwrites the one before where it can

  // Hints from the passes, which do not change the value.
  tx_online_form online; // of a sum that can be carried along with its `statistic`
  tx_stage *statistic;
  bool must_inline;        // a map over all pairs, which belongs inside its readers (passes/graph/unroll.c)
  bool never_collides;     // an update whose writes are distinct, though its subscripts do not show it
  bool runs_alone;         // fusion would delay it (passes/graph/early_gather.c)
  bool must_store;         // a map that is never inlined, whatever the cost model says
  bool is_replica;         // other ranks compute it too, and should get the same bits
  bool mostly_holds;       // a scalar bool that it does not pay to skip kernels by (passes/loop/unroll.c)
  bool is_direct;          // a convolution that is ready for the `direct` template (passes/conv/direct.c)
  bool by_warps;           // and that may multiply on the tensor cores, in its `operand_type`
  double guarded_share;    // 0, or the share of a sum's terms for which its guard holds (see tx_guard_of)
  tx_expr unsplit_rows;    // all the rows, in the partial sums of passes/graph/split_reduction.c
  tx_expr unsplit_columns; // and all the columns, if it is those that are split
  int precision_parts; // of each operand, in a sum that is ready for the tensor cores (passes/gemm/prepare.c)
  bool converts_operands; // then its term is the product of their values, which its kernel takes to
  tx_dtype operand_type;  // this type
  // For quantised operands (ir/plan/quantised.h).
  const struct tx_decoding *decoding; // how it decodes the one that is converted; or NULL
  bool scales_blocks;                 // its term is the product of its operands, times a scale
  bool is_shuffled;                   // a map of the levels or the coefficients that a product decodes
};

typedef enum { TX_PARAMETER_INPUT, TX_PARAMETER_WEIGHTS, TX_PARAMETER_STATE } tx_parameter_kind;

typedef struct {
  const char *name;           // for a member of a group, `group.member`
  const char *group, *member; // NULL otherwise
  tx_parameter_kind kind;
  tx_stage *stage; // has its type, shape and place in the source
  bool has_default;
  tx_scalar default_value;
  const char *const *slices; // NULL; or it is a stack of these members of its group
} tx_parameter;

// An output, or the new value of a state. It has its stage's type and shape, and is rounded to that type.
typedef struct {
  const char *name;
  tx_stage *stage;
  int state;        // the parameter that it is written back to, or -1
  tx_layout layout; // in one rank's graph, how it is cut
} tx_result;

typedef struct {
  const char *name;
  tx_expr value;   // the TX_OP_SIZE; its range ends at the bound
  int64_t initial; // what the bindings or the default make it
  // It is the rank's place along an axis of the mesh. All ranks have one plan, so that is for its whole
  // range.
  bool is_coordinate;
} tx_bounded_size;

// Where a TX_OP_CHECK came from. With no `tensor`, `message` is the whole complaint.
typedef struct {
  tx_span span;
  const char *tensor, *message;
  int dimension;
} tx_site;

typedef TX_VECTOR(tx_site) tx_sites;

// Where a pass could not take a fast path, and why.
typedef struct {
  tx_span span;
  const char *message;
  double bytes; // of the tensor that is stored for that reason
} tx_refusal;

// Stops work whose size is not known before it is done.
typedef struct {
  int node_count;
  void (*refuse)(void *argument); // is called once the graph has that many nodes, and fails
  void *argument;
} tx_ceiling;

struct tx_graph {
  tx_context *context;
  // All that have a value, by id; each reads only those before it. A composite is here as its inner stages,
  // so what only computes or analyses values need not know of it. What changes the structure uses
  // tx_outer_stages.
  tx_stages stages;
  TX_VECTOR(tx_parameter) parameters;
  TX_VECTOR(tx_result) results;
  TX_VECTOR(tx_loop *) loops; // each after those that it is inside
  tx_stage *requirement;      // a scalar that each run computes for the sake of its checks, or NULL
  tx_stage *taken;            // what new stages get
  tx_span span;               // likewise
  bool is_derived;            // likewise
  TX_VECTOR(tx_bounded_size) sizes;
  tx_mesh mesh;
  tx_sites sites;
  TX_VECTOR(tx_refusal) refusals;
  tx_stages recomputed;   // those that a pass has computed again in some reader (see passes/edit.h)
  double threshold_scale; // 1, but less in tests, so that small programs are planned as large ones are
  // Of the tensors that passes add only to save arithmetic: the bytes that none may reach, or 0 if any will
  // do; and those of the largest so far (see passes/memory/fit.c).
  double extra_limit, largest_extra;
  tx_map nodes;
  const tx_graph *under; // see tx_graph_layer
  int node_count, fresh_count;
  const tx_ceiling *ceiling; // or NULL
  struct tx_walker *walker;  // working memory of ir/walk.c
};

tx_graph *tx_graph_new(tx_context *context);

// A view of the graph whose new expressions are its own, in `context`. What is built in one layer, and in
// which order, does not depend on what was built in another.
tx_graph *tx_graph_layer(tx_context *context, const tx_graph *graph);

// These append a stage. `indices` are any distinct indices, among them all that the expressions use; they are
// renumbered to become its domain. The caller sets `name`, and `span` unless the graph has one.
tx_stage *tx_stage_parameter(tx_graph *graph, tx_parameter parameter, tx_dtype type, const tx_expr *shape,
                             int rank);
tx_stage *tx_stage_table(tx_graph *graph, tx_dtype type, const tx_expr *shape, int rank,
                         const tx_scalar *values);
tx_stage *tx_stage_map(tx_graph *graph, tx_dtype type, const tx_expr *indices, int rank, tx_expr body);
tx_stage *tx_stage_reduce(tx_graph *graph, tx_dtype type, tx_combine combine, const tx_expr *indices,
                          int rank, int depth, tx_expr body);
// The last of the `rank + 1` indices is reduced, as far as `length`.
tx_stage *tx_stage_segmented(tx_graph *graph, tx_combine combine, const tx_expr *indices, int rank,
                             tx_expr length, tx_expr body);
tx_stage *tx_stage_scan(tx_graph *graph, tx_dtype type, tx_combine combine, const tx_expr *indices, int rank,
                        int axis, tx_expr body);
// Ascending and stable, with NaN last. `combine` is MIN for the values, or ARGMIN for their positions as i64.
tx_stage *tx_stage_sort(tx_graph *graph, tx_dtype type, tx_combine combine, const tx_expr *indices, int rank,
                        int axis, tx_expr body);
// `body` is an unsigned word for each value of the last of the `rank + 1` indices. The one before that is the
// axis, and says of which rank an element is. If that has a single value, `nth` may say so instead: an i64
// over the other indices. A rank that no word has gives anything. The reference evaluator does not know
// these.
tx_stage *tx_stage_ranked(tx_graph *graph, const tx_expr *indices, int rank, tx_expr nth, tx_ranking ranking,
                          tx_expr body);
tx_stage *tx_stage_update(tx_graph *graph, tx_stage *base, tx_combine combine, const tx_expr *indices,
                          int depth, const tx_expr *target, tx_expr body);
// Segments a stage that was made over `indices`, unless `length` is NULL, and returns it.
tx_stage *tx_set_length(tx_graph *graph, tx_stage *stage, const tx_expr *indices, tx_expr length,
                        double mean);
// Another body over the terms of a reduction, or at the writes of an update.
tx_stage *tx_reduce_like(tx_graph *graph, const tx_stage *model, tx_dtype type, tx_combine combine,
                         tx_expr body);
tx_stage *tx_update_like(tx_graph *graph, const tx_stage *model, tx_stage *base, tx_combine combine,
                         tx_expr body);
tx_stage *tx_stage_collective(tx_graph *graph, tx_collective collective, tx_stage *operand,
                              const tx_expr *shape, int rank);
// Makes the stages from id `first` to the last the body of a composite.
tx_stage *tx_stage_composite(tx_graph *graph, tx_stage_kind kind, int first, tx_stages results);
// Makes the last stage an inner one of a composite that has been taken out of the graph.
void tx_move_into_composite(tx_graph *graph, tx_stage *composite);

// Gives a stage that is not in the graph one more index, before all others, in place of a fresh one that its
// expressions may use. An update's base must have that dimension already.
void tx_add_first_index(tx_graph *graph, tx_stage *stage, tx_expr index);

static inline bool tx_is_in_graph(const tx_graph *graph, const tx_stage *stage) {
  return stage && stage->id >= 0 && stage->id < graph->stages.count &&
         graph->stages.items[stage->id] == stage;
}
// Whether a TX_OP_SIZE is the rank's place along an axis, which no extent depends on and no run changes.
static inline bool tx_is_coordinate(const tx_graph *graph, tx_expr size) {
  return size->number < graph->sizes.count && graph->sizes.items[size->number].is_coordinate;
}
// Where a stage is in a list, or -1.
int tx_find_stage(tx_stages list, const tx_stage *stage);

// A guarded sum has the body `where(guard, term, 0)`, and its kernel skips the terms that fail. Each conjunct
// of the guard depends only on phases (passes/conv/phases.h), or bounds one summed index by them from above.
static inline tx_expr tx_guard_of(const tx_stage *sum) {
  return sum->guarded_share && sum->body->op == TX_OP_SELECT ? sum->body->operands[0] : NULL;
}
static inline double tx_live_share(const tx_stage *sum) { return tx_guard_of(sum) ? sum->guarded_share : 1; }
static inline tx_expr tx_guarded_term(const tx_stage *sum) {
  return tx_guard_of(sum) ? sum->body->operands[1] : sum->body;
}

// Whether each of its elements depends on others along its `axis`.
static inline bool tx_has_lines(const tx_stage *stage) {
  return stage->kind == TX_STAGE_SCAN || stage->kind == TX_STAGE_SORT || stage->kind == TX_STAGE_RANKED;
}
static inline bool tx_is_composite(const tx_stage *stage) { return stage->inner.count > 0; }
static inline tx_stage *tx_outermost(tx_stage *stage) { return stage->owner ? stage->owner : stage; }

// A composite's axes are the domain of its `first` inner stage, and this one. An inner stage reads the others
// at plain indices, which ties those to axes, and an index that is left is the last axis. One that reads no
// other is over the first axes.
tx_expr tx_last_axis(tx_graph *graph, const tx_stage *first, tx_expr extent);

// The stages in order, with each composite in the place of its inner stages.
tx_stages tx_outer_stages(const tx_graph *graph);
// Takes those out of the graph, so that a pass can put them back one by one with new ones between.
tx_stages tx_take_stages(tx_graph *graph);
void tx_put_stage(tx_graph *graph, tx_stage *stage);
// After stages have come to read later ones: moves those up, with all that they need.
void tx_restore_order(tx_graph *graph);

// The number of an equal site, which is added if there is none.
int tx_site_add(tx_graph *graph, tx_site site);
// A line in a loop gets its note once.
void tx_note_refusal(tx_graph *graph, tx_refusal refusal);
// Fails with TX_ERROR_PROGRAM and the message for a check that did not hold.
_Noreturn void tx_site_fail(tx_context *context, const tx_site *site, int64_t subscript, int64_t extent);

static inline tx_expr tx_extent(tx_expr index) { return index->operands[0]; }

// Its expressions, some of which may be NULL, and how many those are.
enum { TX_MOST_STAGE_ROOTS = 3 + TX_MAX_RANK };
int tx_stage_roots(const tx_stage *stage, tx_expr *roots);
// Every node of a stage's body, length and target, operands first.
tx_exprs tx_stage_nodes(tx_graph *graph, const tx_stage *stage);
// The reads among them.
tx_exprs tx_stage_reads(tx_graph *graph, const tx_stage *stage);
// Rewrites them all, or those of all the stages in a composite.
void tx_stage_rewrite(tx_graph *graph, tx_stage *stage, tx_rule *rule, void *state);
// The distinct stages that it reads outside itself, with an update's base or a collective's operand.
tx_stages tx_stage_inputs(tx_graph *graph, const tx_stage *stage);
// Those, its `taken`, and what the rest of its loop's boundary needs: all that must be computed before it.
tx_stages tx_stage_dependencies(tx_graph *graph, const tx_stage *stage);
// Its elements, with every bounded size at its largest.
int64_t tx_stage_elements(const tx_stage *stage);

// In memory, and with its pitch: the room that a dimension has, an element's offset, and the room of all.
tx_expr tx_stored_extent(tx_graph *graph, const tx_stage *stage, int dimension);
tx_expr tx_stored_offset(tx_graph *graph, const tx_stage *stage, const tx_expr *subscripts);
tx_expr tx_stored_elements(tx_graph *graph, const tx_stage *stage);

// The values that a set of its indices have together, and the points of its whole domain, likewise. Those of
// a segmented stage are a guess.
double tx_most_points(const tx_stage *stage, unsigned indices);
static inline double tx_stage_points(const tx_stage *stage) {
  return stage->mean_length && stage->depth > 0
             ? tx_most_points(stage, ~(1U << (stage->depth - 1))) * stage->mean_length
             : tx_most_points(stage, ~0U);
}
// The bytes of one element in memory, and of all.
static inline int tx_stored_bytes(const tx_stage *stage) {
  return tx_type_bytes(stage->unrounded ? TX_F32 : stage->type);
}
static inline double tx_stage_size(const tx_stage *stage) {
  return (double)tx_stage_elements(stage) * tx_stored_bytes(stage);
}
// The interval of a computed stage of integers, given those of its body and its base, which is 0 if it has
// none.
tx_interval tx_stage_interval(const tx_stage *stage, tx_interval term, tx_interval base);
// Those of all stages by id, and that of an expression which reads them.
const tx_interval *tx_stage_intervals(tx_graph *graph);
tx_interval tx_interval_given(tx_graph *graph, tx_expr expr, const tx_interval *of_stages);
// The same for a stage whose elements are in memory, as integers of this type.
tx_interval tx_elements_interval(const tx_stage *stage, tx_dtype type, const void *data);
// Whether some of what a reduction reads along its terms serves several of its elements.
bool tx_shares_a_factor(tx_graph *graph, const tx_stage *reduction);
// The condition that subscripts are all within its shape.
tx_expr tx_stage_has(tx_graph *graph, const tx_stage *stage, const tx_expr *subscripts);
// Whether that is evident for a read; and whether a node is such a read of a map.
bool tx_stays_inside(tx_graph *graph, tx_expr read);
bool tx_reads_map(tx_graph *graph, tx_expr node);
// An expression over the domain of a read's stage, at the subscripts of the read.
tx_expr tx_at_read(tx_graph *graph, tx_expr read, tx_expr expr);

// What a reduction of nothing gives, for a body of this type; under ARGMAX and ARGMIN, the value to beat.
tx_scalar tx_combine_identity(tx_combine combine, tx_dtype type);
// The operation that joins two values; under ARGMAX and ARGMIN, MAX and MIN.
tx_op tx_combine_op(tx_combine combine);
const char *tx_combine_name(tx_combine combine);
static inline bool tx_finds_position(tx_combine combine) {
  return combine == TX_COMBINE_ARGMAX || combine == TX_COMBINE_ARGMIN;
}

static inline bool tx_finds_extreme(tx_combine combine) {
  return combine == TX_COMBINE_MAX || combine == TX_COMBINE_MIN;
}
// Whether it is an update in which every write counts.
static inline bool tx_merges_writes(const tx_stage *stage) {
  return stage->kind == TX_STAGE_UPDATE && stage->combine != TX_COMBINE_REPLACE;
}

// Whether a node is the larger or smaller of two computed floats, as in a short reduction that is unrolled.
static inline bool tx_is_extreme(tx_expr node) {
  return (node->op == TX_OP_MAX || node->op == TX_OP_MIN) && tx_is_float(node->type) &&
         !tx_is_constant(node->operands[0]) && !tx_is_constant(node->operands[1]);
}

// A copy that the passes may change, with each bounded size narrowed to `sizes[k]` (NULL keeps them). It
// borrows names, sources and tables from the original.
tx_graph *tx_graph_clone(tx_context *context, const tx_graph *graph, const tx_interval *sizes);

// Drops the stages that no result needs, parameters aside, and renumbers and arranges the rest.
void tx_graph_prune(tx_graph *graph);
