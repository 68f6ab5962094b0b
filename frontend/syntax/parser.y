/* The grammar. Ends of lines that do not end a statement never reach it (see tokens.c). */
%require "3.6"
%define api.pure full
%define api.prefix {tx_yy}
%define api.token.prefix {TX_TOKEN_}
%define api.value.type union
%define api.location.type {tx_span}
%define parse.error custom
%define parse.lac full
%define parse.lac.es-capacity-initial {1000}
%locations
%param {tx_reader *reader}
%parse-param {tx_context *context}
%expect 0

%code requires {
#include "frontend/syntax/tokens.h"
}

%code {
// The stacks never grow, so a failure leaves nothing to free.
#define YYINITDEPTH 1000
#define YYMAXDEPTH YYINITDEPTH
#define YYMALLOC(size) NULL
#define YYFREE(block) ((void)(block))
#define YYLLOC_DEFAULT(span, parts, count) \
  ((span) = (count) ? tx_span_join(YYRHSLOC(parts, 1), YYRHSLOC(parts, count)) : YYRHSLOC(parts, 0))

#define NODE(tag, ...) tx_syntax_new(context, (tx_syntax){.kind = TX_SYNTAX_##tag, __VA_ARGS__})
#define NAMED(node) .name = (node)->name, .name_span = (node)->span
#define DECLARATION(tag, ...) ((tx_statement){.declares = TX_DECLARED_##tag, __VA_ARGS__})
#define STATEMENT(tag, ...) tx_statement_new(context, (tx_statement){.kind = TX_STATEMENT_##tag, __VA_ARGS__})
#define JOIN(first, second) tx_statements_join(context, first, second)
#define OUTPUTS(names) tx_statement_tensors(context, names, (tx_statement){.kind = TX_STATEMENT_OUTPUT})
#define NONE ((tx_syntaxes){0})

static tx_syntaxes append(tx_context *context, tx_syntaxes list, tx_syntax *item) {
  TX_PUSH(context, list, item);
  return list;
}

static int yylex(YYSTYPE *value, tx_span *span, tx_reader *reader) {
  tx_token token = tx_next_token(reader);
  value->TX_TOKEN_NAME = token.node;
  *span = token.span;
  return token.kind;
}

// Syntax errors go to yyreport_syntax_error, so only a full stack comes here.
static void yyerror(const tx_span *span, tx_reader *reader, tx_context *context, const char *message) {
  (void)reader, (void)message;
  tx_fail_at(context, *span, "name some of its parts", "this is nested too deeply");
}
}

/* The binary operators, then the other tokens that a line goes on after. */
%token FALLBACK
%token <tx_syntax *> OR AND LESS "<" LESS_EQUAL "<=" COMPARE BIT_OR BIT_XOR BIT_AND SHIFT SIGN TIMES POWER
%token <tx_syntax *> NOT INVERT
%token ',' "," '=' "="
%token <tx_syntax *> UPDATE

%token SIZE TYPE INPUT WEIGHTS STATE OUTPUT DEF RETURN IMPORT IF ELSE WHILE FOR
%token SCAN MESH IN
%token <tx_syntax *> NAME STRING MEMBER INTEGER REAL ELLIPSIS
%token ALL_MEMBERS ".*" ':' ":" SEMICOLON NEWLINE
%token '(' "(" ')' ")" '[' "[" ']' "]" '{' "{" '}' "}"

%type <tx_statements> statements statement block nested branches branch sizes size axes axis binding
%type <tx_declared_kind> tensor_kind
%type <tx_syntaxes> names groups expressions list shape subscripts subscript_list arguments argument_list
%type <tx_syntaxes> parameters parameter_list dimensions
%type <tx_syntax *> expression operand subscript argument parameter default guard while extent dimension

%right FALLBACK
%left OR
%left AND
%precedence NOT
%left "<" "<=" COMPARE
%left BIT_OR
%left BIT_XOR
%left BIT_AND
%left SHIFT
%left SIGN
%left TIMES
%precedence INVERT
%right POWER

%%

program: statements { reader->program = $1; };

statements
  : statement
  | statements separator statement { $$ = JOIN($1, $3); }
  ;

separator: NEWLINE | SEMICOLON;

block: "{" statements "}" { $$ = $2; };

nested: block { $$ = $1; tx_check_nested(context, $1.items, $1.count); };

statement
  : %empty { $$ = (tx_statements){0}; }
  | binding
  | SIZE sizes { $$ = $2; }
  | MESH axes { $$ = $2; }
  | TYPE NAME "=" NAME { $$ = tx_statement_named(context, $2, DECLARATION(TYPE, .type = $4)); }
  | tensor_kind names ":" NAME shape default
    { $$ = tx_statement_tensors(context, $2,
                                (tx_statement){.declares = $1, .type = $4, .items = $5, .value = $6}); }
  | tensor_kind groups { $$ = tx_statement_groups(context, $1, $2, NULL, NONE); }
  | tensor_kind groups ":" NAME shape { $$ = tx_statement_groups(context, $1, $2, $4, $5); }
  | OUTPUT expressions { $$ = OUTPUTS($2); }
  | OUTPUT binding { $$ = JOIN($2, OUTPUTS($2.items[0]->items)); }
  | IMPORT STRING { $$ = STATEMENT(IMPORT, .name = $2->name, .span = $2->span); }
  | DEF NAME parameters block { $$ = tx_statement_function(context, $2, $3, $4); }
  | DEF NAME parameters "=" expression
    { $$ = tx_statement_function(context, $2, $3,
                                 STATEMENT(RETURN, .span = @5, .items = append(context, NONE, $5))); }
  | RETURN expressions { $$ = STATEMENT(RETURN, .span = @1, .items = $2); }
  | FOR NAME "<" expression while nested
    { $$ = STATEMENT(LOOP, .name = $2->name, .span = $2->span, .value = $4, .guard = $5, .body = $6); }
  | SCAN NAME extent nested
    { $$ = STATEMENT(SCAN, .name = $2->name, .span = $2->span, .value = $3, .body = $4); }
  | branches { $$ = STATEMENT(IF, .span = $1.items[0]->span, .body = $1); }
  | branches ELSE nested
    { tx_statements branches = JOIN($1, STATEMENT(BRANCH, .span = @2, .body = $3));
      $$ = STATEMENT(IF, .span = branches.items[0]->span, .body = branches); }
  | operand arguments
    { tx_syntax *call = tx_syntax_call(context, $1, $2, @$);
      $$ = STATEMENT(CALL, .span = call->name_span, .value = call); }
  ;

branches: branch | branches ELSE branch { $$ = JOIN($1, $3); };

branch: IF expression nested { $$ = STATEMENT(BRANCH, .span = @1, .value = $2, .body = $3); };

binding
  : expressions "=" expression          { $$ = tx_statement_definition(context, $1, $3); }
  | expressions UPDATE expression guard { $$ = tx_statement_update(context, $1, $2, $3, $4); }
  ;

guard: %empty { $$ = NULL; } | IF expression { $$ = $2; };

while: %empty { $$ = NULL; } | WHILE expression { $$ = $2; };

extent: %empty { $$ = NULL; } | "<" expression { $$ = $2; };

sizes: size | sizes "," size { $$ = JOIN($1, $3); };

size
  : NAME "=" expression  { $$ = tx_statement_named(context, $1, DECLARATION(SIZE, .value = $3)); }
  | NAME "<=" expression { $$ = tx_statement_named(context, $1, DECLARATION(BOUNDED_SIZE, .value = $3)); }
  ;

axes: axis | axes "," axis { $$ = JOIN($1, $3); };

axis: NAME default { $$ = tx_statement_axis(context, $1, $2); };

tensor_kind
  : INPUT   { $$ = TX_DECLARED_INPUT; }
  | WEIGHTS { $$ = TX_DECLARED_WEIGHTS; }
  | STATE   { $$ = TX_DECLARED_STATE; }
  ;

names
  : NAME           { $$ = append(context, NONE, $1); }
  | names "," NAME { $$ = append(context, $1, $3); }
  ;

groups
  : NAME ".*"            { $$ = append(context, NONE, $1); }
  | groups "," NAME ".*" { $$ = append(context, $1, $3); }
  ;

shape: %empty { $$ = NONE; } | "[" "]" { $$ = NONE; } | "[" dimensions comma "]" { $$ = $2; };

dimensions
  : dimension                { $$ = append(context, NONE, $1); }
  | dimensions "," dimension { $$ = append(context, $1, $3); }
  ;

dimension: ELLIPSIS | expression | expression IN NAME { $$ = $1; $$->axis = $3; };

list: "[" "]" { $$ = NONE; } | "[" expressions comma "]" { $$ = $2; };

default: %empty { $$ = NULL; } | "=" expression { $$ = $2; };

comma: %empty | ",";

parameters: "(" ")" { $$ = NONE; } | "(" parameter_list comma ")" { $$ = $2; };

parameter_list
  : parameter                    { $$ = append(context, NONE, $1); }
  | parameter_list "," parameter { $$ = append(context, $1, $3); }
  ;

parameter
  : NAME default { $$ = NODE(PARAMETER, NAMED($1), .span = @1, .right = $2); }
  | NAME "[" "]" default
    { $$ = NODE(PARAMETER, NAMED($1), .span = tx_span_join(@1, @3), .left = $1, .right = $4); }
  | NAME subscripts default
    { $$ = NODE(PARAMETER, NAMED($1), .span = tx_span_join(@1, @2), .left = $1, .items = $2, .right = $3); }
  ;

expressions
  : expression                 { $$ = append(context, NONE, $1); }
  | expressions "," expression { $$ = append(context, $1, $3); }
  ;

expression
  : operand
  | expression FALLBACK expression { $$ = tx_syntax_fallback(context, $1, @2, $3); }
  | expression OR expression       { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression AND expression      { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression "<" expression      { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression "<=" expression     { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression COMPARE expression  { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression BIT_OR expression   { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression BIT_XOR expression  { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression BIT_AND expression  { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression SHIFT expression    { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression SIGN expression     { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression TIMES expression    { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | expression POWER expression    { $$ = tx_syntax_operator(context, $1, $2, $3); }
  | NOT expression                 { $$ = tx_syntax_operator(context, NULL, $1, $2); }
  | SIGN expression %prec INVERT   { $$ = tx_syntax_operator(context, NULL, $1, $2); }
  | INVERT expression              { $$ = tx_syntax_operator(context, NULL, $1, $2); }
  ;

operand
  : NAME
  | INTEGER
  | REAL
  | STRING
  | "(" expression ")"        { $$ = $2; $$->parenthesized = true; $$->span = @$; }
  | list                      { $$ = NODE(LIST, .span = @$, .items = $1); }
  | operand MEMBER            { $$ = NODE(MEMBER, NAMED($2), .span = @$, .left = $1); }
  | operand subscripts        { $$ = NODE(SUBSCRIPT, .span = @$, .left = $1, .items = $2); }
  | operand arguments         { $$ = tx_syntax_call(context, $1, $2, @$); }
  ;

subscripts: "[" subscript_list comma "]" { $$ = tx_syntax_subscripts(context, $2); };

subscript_list
  : subscript                    { $$ = append(context, NONE, $1); }
  | subscript_list "," subscript { $$ = append(context, $1, $3); }
  ;

subscript: expression | ELLIPSIS;

arguments: "(" ")" { $$ = NONE; } | "(" argument_list comma ")" { $$ = $2; };

argument_list
  : argument                   { $$ = append(context, NONE, $1); }
  | argument_list "," argument { $$ = append(context, $1, $3); }
  ;

argument: expression | NAME "=" expression { $$ = NODE(ARGUMENT, NAMED($1), .span = @$, .right = $3); };

%%

// A list of all that may start or continue an expression helps nobody, so those are summed up or left out.
static int yyreport_syntax_error(const yypcontext_t *failure, tx_reader *reader, tx_context *context) {
  yysymbol_kind_t kinds[YYNTOKENS];
  bool allowed[YYNTOKENS] = {false};
  for (int k = yypcontext_expected_tokens(failure, kinds, YYNTOKENS) - 1; k >= 0; k--)
    allowed[kinds[k]] = true;
  if (allowed[YYSYMBOL_POWER])
    allowed[YYSYMBOL_LESS] = allowed[YYSYMBOL_LESS_EQUAL] = allowed[YYTRANSLATE('(')] =
        allowed[YYTRANSLATE('[')] = false;

  const char *expected[YYNTOKENS];
  int count = 0;
  for (int kind = YYSYMBOL_FALLBACK; kind < YYNTOKENS; kind++) {
    const char *name = yysymbol_name((yysymbol_kind_t)kind);
    const char *words = kind == YYSYMBOL_NAME      ? "a name"
                        : kind == YYSYMBOL_UPDATE  ? "an update such as `:=` or `+=`"
                        : kind == YYSYMBOL_STRING  ? "a path in quotes"
                        : kind == YYSYMBOL_NEWLINE ? "the end of the line"
                                                   : NULL;
    if (allowed[kind] && (words || name[0] < 'A' || name[0] > 'Z'))
      expected[count++] = words ? words : tx_format(context, "`%s`", name);
  }
  if (allowed[YYSYMBOL_INTEGER]) {
    expected[0] = allowed[YYSYMBOL_DEF] ? "a statement" : "an expression";
    expected[1] = "`}`";
    count = 1 + allowed[YYTRANSLATE('}')];
  }
  tx_reject_token(reader, *yypcontext_location(failure), expected, count);
}
