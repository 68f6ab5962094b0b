// The syntax tree. The grammar is loose where that lets the constructors here explain a mistake better than
// "unexpected token" would: the left side of a statement, for one, is parsed as any expression.
#pragma once

#include "base/diagnostic.h"
#include "base/vector.h"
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
  TX_SYNTAX_BINARY,    // left name right
  TX_SYNTAX_FALLBACK,  // left ?? right
  TX_SYNTAX_MEMBER,    // left.name
  TX_SYNTAX_SUBSCRIPT, // left[items]
  TX_SYNTAX_CALL,      // name(items)
  TX_SYNTAX_REDUCTION, // name[items](right); also a scan
  TX_SYNTAX_ARGUMENT,  // name = right
  TX_SYNTAX_PARAMETER, // name[items] = right; `left` is set if it has the brackets
} tx_syntax_kind;

struct tx_syntax {
  tx_syntax_kind kind;
  bool parenthesized;
  tx_span span, name_span;
  const char *name;
  tx_scalar value;
  tx_syntax *left, *right;
  tx_syntaxes items;
};

typedef struct tx_statement tx_statement;
typedef TX_VECTOR(tx_statement *) tx_statements;

typedef enum {
  TX_STATEMENT_DECLARE,  // name: type[items] = value, or as much of that as `declares` has
  TX_STATEMENT_OUTPUT,   // output name
  TX_STATEMENT_IMPORT,   // import "name"
  TX_STATEMENT_FUNCTION, // def name(items) { body }; the body ends with its return
  TX_STATEMENT_RETURN,   // return items
  TX_STATEMENT_LOOP,     // for name < value { body }
  TX_STATEMENT_IF,       // its body is its branches
  TX_STATEMENT_BRANCH,   // if value { body }; with no value, else { body }
  TX_STATEMENT_CALL,     // value, which only `require` can be
  TX_STATEMENT_ASSIGN,   // items = value
  TX_STATEMENT_DEFINE,   // target = value; here and below, `items` has the name before the subscripts
  TX_STATEMENT_REPLACE,  // target := value
  TX_STATEMENT_ADD,      // target += value
} tx_statement_kind;

struct tx_statement {
  tx_statement_kind kind;
  tx_declared_kind declares;
  const char *name;
  tx_span span; // of its name, if it has one
  tx_syntax *target, *value, *type;
  tx_syntaxes items;
  tx_statements body;

  // What `type` names, found when the file is read: an earlier `type` statement, or else `element_type`.
  const tx_statement *alias;
  tx_dtype element_type;
};

tx_span tx_span_join(tx_span first, tx_span last);

// The text of a span for a message: on one line, and cut short if it is long.
const char *tx_span_text(tx_context *context, tx_span span);

tx_syntax *tx_syntax_new(tx_context *context, tx_syntax node);
tx_syntax *tx_syntax_unary(tx_context *context, const tx_syntax *symbol, tx_syntax *operand);
tx_syntax *tx_syntax_binary(tx_context *context, tx_syntax *left, const tx_syntax *symbol, tx_syntax *right);
tx_syntax *tx_syntax_fallback(tx_context *context, tx_syntax *read, tx_span symbol, tx_syntax *fallback);
tx_syntax *tx_syntax_call(tx_context *context, const tx_syntax *callee, tx_syntaxes arguments, tx_span span);
tx_syntaxes tx_syntax_subscripts(tx_context *context, tx_syntaxes subscripts);

// Whether a node is `name < extent`.
bool tx_syntax_has_extent(const tx_syntax *node);

// Visits nodes in the order written, and those under a node if `visit` returns true for it.
typedef bool tx_visitor(void *state, const tx_syntax *node);
void tx_syntax_walk(tx_context *context, const tx_syntax *root, tx_visitor *visit, void *state);

// Most give a list, since one line such as `output y = x` may be several statements.
tx_statements tx_statement_named(tx_context *context, const tx_syntax *name, tx_statement statement);
tx_statements tx_statement_tensors(tx_context *context, tx_syntaxes names, tx_statement declaration);
tx_statements tx_statement_group(tx_context *context, tx_declared_kind kind, const tx_syntax *name,
                                 tx_syntax *type);
tx_statements tx_statement_outputs(tx_context *context, tx_syntaxes targets);
tx_statements tx_statement_binding(tx_context *context, tx_statement_kind kind, tx_syntaxes targets,
                                   tx_syntax *value);
tx_statements tx_statement_return(tx_context *context, tx_span span, tx_syntaxes values);
tx_statements tx_statement_function(tx_context *context, const tx_syntax *name, tx_syntaxes parameters,
                                    tx_statements body);
tx_statements tx_statement_loop(tx_context *context, const tx_syntax *counter, tx_syntax *bound,
                                tx_statements body);
tx_statements tx_statement_import(tx_context *context, const tx_syntax *path);
tx_statements tx_statement_call(tx_context *context, tx_syntax *call);
// Adds one to the branches so far.
tx_statements tx_statement_branch(tx_context *context, tx_statements branches, tx_span keyword,
                                  tx_syntax *condition, tx_statements body);
tx_statements tx_statement_if(tx_context *context, tx_statements branches);
tx_statements tx_statements_join(tx_context *context, tx_statements first, tx_statements second);

// Parses a whole file.
tx_statements tx_parse_source(tx_context *context, const tx_source *source);
