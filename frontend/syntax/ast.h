// The syntax tree. The grammar is loose where that lets the constructors here explain a mistake better than
// "unexpected token" would: the left side of a statement, for one, is parsed as any expression.
#pragma once

#include "frontend/frontend.h"

typedef struct tx_syntax tx_syntax;
typedef TX_VECTOR(tx_syntax *) tx_syntaxes;

typedef enum {
  TX_SYNTAX_INTEGER,   // value, as a u64; if that cannot hold it, `name` is its text
  TX_SYNTAX_REAL,      // value
  TX_SYNTAX_STRING,    // "name"
  TX_SYNTAX_NAME,      // name
  TX_SYNTAX_ELLIPSIS,  // its name is "..."
  TX_SYNTAX_LIST,      // [items]
  TX_SYNTAX_UNARY,     // name right
  TX_SYNTAX_BINARY,    // left name right; or `items[0] <= left < right`, which is a range
  TX_SYNTAX_FALLBACK,  // left ?? right
  TX_SYNTAX_MEMBER,    // left.name
  TX_SYNTAX_SUBSCRIPT, // left[items]
  TX_SYNTAX_CALL,      // name(items)
  TX_SYNTAX_REDUCTION, // name[items](right); also a scan
  TX_SYNTAX_ARGUMENT,  // name = right
  TX_SYNTAX_PARAMETER, // name[items] = right; `left` is set if it has the brackets
  TX_SYNTAX_LOWERED,   // never parsed: an argument that `each` has lowered already
} tx_syntax_kind;

struct tx_syntax {
  tx_syntax_kind kind;
  bool parenthesized;
  tx_span span, name_span;
  const char *name;
  tx_scalar value;
  tx_syntax *left, *right;
  tx_syntaxes items;
  tx_syntax *axis; // of a declared dimension, the name after its `in`; or NULL
  const struct tx_value *lowered;
};

typedef struct tx_statement tx_statement;
typedef TX_VECTOR(tx_statement *) tx_statements;

typedef enum {
  TX_STATEMENT_DECLARE,  // name: type[items] = value, or as much of that as `declares` has
  TX_STATEMENT_OUTPUT,   // output name
  TX_STATEMENT_IMPORT,   // import "name"
  TX_STATEMENT_FUNCTION, // def name(items) { body }; the body ends with its return
  TX_STATEMENT_RETURN,   // return items
  TX_STATEMENT_LOOP,     // for name < value while guard { body }
  TX_STATEMENT_SCAN,     // scan name < value { body }
  TX_STATEMENT_IF,       // its body is its branches
  TX_STATEMENT_BRANCH,   // if value { body }; with no value, else { body }
  TX_STATEMENT_CALL,     // value, which only `require` can be
  TX_STATEMENT_ASSIGN,   // items = value; where a `guard` is false, the one name keeps its old value
  TX_STATEMENT_DEFINE,   // target = value; here and below, `items` has the name before the subscripts
  TX_STATEMENT_UPDATE,   // target := value if guard; or by another `operation`, as in `+=`
} tx_statement_kind;

struct tx_statement {
  tx_statement_kind kind;
  tx_declared_kind declares;
  const char *name;
  tx_span span;          // of its name, if it has one
  const char *operation; // of an update: "+", "-", "max" or "min"; NULL if it replaces
  tx_syntax *target, *value, *guard, *type;
  tx_syntaxes items;
  bool takes_any_rank; // of a tensor whose shape starts with `...`, which is not among its `items`
  tx_statements body;

  // Found when the file is read, for a statement of the top level.
  const struct tx_source_file *file;
  const tx_statement *alias; // what `type` names: an earlier `type` statement, or else `element_type`
  tx_dtype element_type;
};

tx_span tx_span_join(tx_span first, tx_span last);

// The text of a span for a message: on one line, and cut short if it is long.
const char *tx_span_text(tx_context *context, tx_span span);

tx_syntax *tx_syntax_new(tx_context *context, tx_syntax node);
tx_syntax *tx_syntax_operator(tx_context *context, tx_syntax *left, const tx_syntax *symbol,
                              tx_syntax *right);
tx_syntax *tx_syntax_fallback(tx_context *context, tx_syntax *read, tx_span symbol, tx_syntax *fallback);
tx_syntax *tx_syntax_call(tx_context *context, const tx_syntax *callee, tx_syntaxes arguments, tx_span span);
tx_syntaxes tx_syntax_subscripts(tx_context *context, tx_syntaxes subscripts);

// Whether a node is `name < extent` or `bound <= name < bound`.
bool tx_syntax_has_extent(const tx_syntax *node);
static inline const tx_syntax *tx_without_extent(const tx_syntax *node) {
  return tx_syntax_has_extent(node) ? node->left : node;
}

// Of a binary operation; NULL unless it is a range that has one.
static inline const tx_syntax *tx_lower_bound_of(const tx_syntax *node) {
  return node->items.count ? node->items.items[0] : NULL;
}

#define TX_NO_CHAINS "write `a < b and b < c`; only an index is bound as `first <= k < end`"

typedef struct {
  tx_context *arena;
  const tx_syntax *first, *node;
  bool skip_children;
  tx_syntaxes pending;
} tx_syntax_walk;

// Makes `walk.node` each node of a tree, which may be NULL, in the order written. It uses no recursion.
#define TX_EACH_NODE(walk, context, root) \
  for (tx_syntax_walk walk = {.arena = (context), .first = (root)}; tx_syntax_advance(&(walk));)
bool tx_syntax_advance(tx_syntax_walk *walk);

// Adds the names that a declaration, or a statement that may stand in a block, gives a value.
void tx_collect_defined(tx_context *context, const tx_statement *statement, tx_map *names);

// Most give a list, since one line such as `output y = x` may be several statements.
tx_statements tx_statement_new(tx_context *context, tx_statement statement);
tx_statements tx_statement_named(tx_context *context, const tx_syntax *name, tx_statement statement);
tx_statements tx_statement_axis(tx_context *context, const tx_syntax *name, tx_syntax *size);
tx_statements tx_statement_tensors(tx_context *context, tx_syntaxes names, tx_statement declaration);
// `shape` is empty, or has the group whose members they take, which becomes their `value`.
tx_statements tx_statement_groups(tx_context *context, tx_declared_kind kind, tx_syntaxes names,
                                  tx_syntax *type, tx_syntaxes shape);
tx_statements tx_statement_definition(tx_context *context, tx_syntaxes targets, tx_syntax *value);
tx_statements tx_statement_update(tx_context *context, tx_syntaxes targets, const tx_syntax *symbol,
                                  tx_syntax *value, tx_syntax *guard);
tx_statements tx_statement_function(tx_context *context, const tx_syntax *name, tx_syntaxes parameters,
                                    tx_statements body);
tx_statements tx_statements_join(tx_context *context, tx_statements first, tx_statements second);
// Refuses the statements that only the top level may have.
void tx_check_nested(tx_context *context, tx_statement *const *body, int count);

// Parses a whole file.
tx_statements tx_parse_source(tx_context *context, const tx_source *source);
