/* Turns text into tokens. Its memory is the context's, so a failure anywhere leaves nothing to free. */
%option reentrant prefix="tx_yy" extra-type="tx_reader *"
%option 8bit never-interactive nodefault warn
%option noyywrap noinput nounput noyyalloc noyyrealloc noyyfree

%top{
#include "frontend/syntax/tokens.h"
}

%{
#include "frontend/syntax/parser.h"
#include "frontend/text.h"

#define YY_DECL static int match(yyscan_t yyscanner)
#define YY_INPUT(buffer, result, size) ((result) = 0)
#define YY_FATAL_ERROR(message) ((void)yy_fatal_error, TX_BUG(yyget_extra(yyscanner)->context, "%s", message))
#define YY_USER_ACTION advance(yyextra, (uint32_t)yyleng);
#define NAMED(kind) (leaf(yyextra, TX_SYNTAX_NAME, yytext), TX_TOKEN_##kind)
#define REFUSE(hint, ...) tx_fail_at(yyextra->context, yyextra->scanned.span, hint, __VA_ARGS__)

static void advance(tx_reader *reader, uint32_t length) {
  tx_span last = reader->scanned.span;
  reader->scanned = (tx_token){.span = {reader->source, last.offset + last.length, length}};
}

static tx_syntax *leaf(tx_reader *reader, tx_syntax_kind kind, const char *name) {
  tx_span span = reader->scanned.span;
  tx_syntax node = {.kind = kind, .span = span, .name_span = span};
  node.name = tx_copy_text(reader->context, name, strlen(name));
  return reader->scanned.node = tx_syntax_new(reader->context, node);
}

// A word, after the first `skipped` bytes of the token.
static void word(tx_reader *reader, const char *text, size_t skipped) {
  tx_span span = reader->scanned.span;
  span.offset += (uint32_t)skipped;
  span.length -= (uint32_t)skipped;
  tx_check_letters(reader->context, span);
  leaf(reader, TX_SYNTAX_NAME, text + skipped)->span = span;
}

// Within it, two quotes stand for one.
static void string(tx_reader *reader, const char *token, size_t length) {
  char *text = tx_allocate(reader->context, length, 1), *end = text;
  for (size_t at = 1; at < length - 1; at += token[at] == '"' ? 2 : 1)
    *end++ = token[at];
  leaf(reader, TX_SYNTAX_STRING, text);
}
%}

letter    [A-Za-z_\x80-\xff]
word      {letter}({letter}|[0-9])*
digits    [0-9](_?[0-9])*
integer   {digits}|0[xX][0-9a-fA-F](_?[0-9a-fA-F])*
exponent  [eE][-+]?{digits}
real      ({digits}"."{digits}?|"."{digits}){exponent}?|{digits}{exponent}

%%

[ \t\f\v]+|#.*      ;
\n                  return TX_TOKEN_NEWLINE;
<<EOF>>             advance(yyextra, 0); return TX_TOKEN_YYEOF;

size                return TX_TOKEN_SIZE;
type                return TX_TOKEN_TYPE;
input               return TX_TOKEN_INPUT;
weights             return TX_TOKEN_WEIGHTS;
state               return TX_TOKEN_STATE;
output              return TX_TOKEN_OUTPUT;
def                 return TX_TOKEN_DEF;
return              return TX_TOKEN_RETURN;
import              return TX_TOKEN_IMPORT;
if                  return TX_TOKEN_IF;
else                return TX_TOKEN_ELSE;
for                 return TX_TOKEN_FOR;
while               return TX_TOKEN_WHILE;
and                 return NAMED(AND);
or                  return NAMED(OR);
not                 return NAMED(NOT);
in                  {
                      if (yyextra->brackets.count == 0)
                        REFUSE("a loop is `for l < L { ... }`", "`%s` is a reserved word", yytext);
                      return TX_TOKEN_IN;
                    }
as                  REFUSE("a conversion is `f32(x)`", "`as` is a reserved word");

{word}              word(yyextra, yytext, 0); return TX_TOKEN_NAME;
"."[ \t]*{word}     word(yyextra, yytext, strspn(yytext, ". \t")); return TX_TOKEN_MEMBER;

{integer}           {
                      uint64_t value;
                      const char *digits = tx_read_integer(yytext, &value) ? "" : yytext;
                      leaf(yyextra, TX_SYNTAX_INTEGER, digits)->value.integer = *digits ? -1 : (int64_t)value;
                      return TX_TOKEN_INTEGER;
                    }
{real}              {
                      double value = tx_read_real(yyextra->context, yytext);
                      leaf(yyextra, TX_SYNTAX_REAL, "")->value.real = value;
                      return TX_TOKEN_REAL;
                    }
({integer}|{real})[A-Za-z_][A-Za-z_0-9]* {
                      REFUSE(yytext[0] == '.' ? "a numbered member of a group is written `model.h[0]`"
                                              : "a product needs its `*`, and a number has no suffix",
                             "`%s` is not a number", tx_span_text(yyextra->context, yyextra->scanned.span));
                    }

(\"[^"\n]*\")+      string(yyextra, yytext, (size_t)yyleng); return TX_TOKEN_STRING;
\"                  REFUSE(NULL, "this `\"` is not closed on its line");

"..."               leaf(yyextra, TX_SYNTAX_ELLIPSIS, yytext); return TX_TOKEN_ELLIPSIS;
".*"                return TX_TOKEN_ALL_MEMBERS;
"??"                return TX_TOKEN_FALLBACK;
"<"                 return NAMED(LESS);
"<="                return NAMED(LESS_EQUAL);
">"|">="|"=="|"!="  return NAMED(COMPARE);
"|"                 return NAMED(BIT_OR);
"^"                 return NAMED(BIT_XOR);
"&"                 return NAMED(BIT_AND);
"<<"|">>"           return NAMED(SHIFT);
[-+]                return NAMED(SIGN);
[*/%@]|"//"         return NAMED(TIMES);
"**"                return NAMED(POWER);
"~"                 return NAMED(INVERT);
[-+*:]"="           return NAMED(UPDATE);
("max"|"min")"="    {
                      if (yyextra->follows_target)
                        return NAMED(UPDATE);
                      yyless(3); // a name, as in `max=3` or `f(x, min=0)`
                      yyextra->scanned.span.length = 3;
                      return NAMED(NAME);
                    }
";"                 return TX_TOKEN_SEMICOLON;
[,=:()\[\]{}]       return yytext[0];

"&&"|"||"|"!"       {
                      REFUSE("the logical operators are `and`, `or` and `not`",
                             "`%s` is not an operator", yytext);
                    }
"/="                REFUSE("write `y = y / e`", "`/=` is not an operator");
"?"                 REFUSE(TX_USE_WHERE, "`?` is not an operator");
.                   tx_check_letters(yyextra->context, yyextra->scanned.span);

%%

void *yyalloc(yy_size_t size, yyscan_t scanner) {
  return tx_allocate(yyget_extra(scanner)->context, 1, size);
}

// The one buffer has all the text from the start, so nothing grows.
void *yyrealloc(void *old, yy_size_t size, yyscan_t scanner) {
  TX_BUG(yyget_extra(scanner)->context, "the lexer wants %p to grow to %zu bytes", old, size);
}

void yyfree(void *block, yyscan_t scanner) { (void)block, (void)scanner; }

void tx_lexer_start(tx_reader *reader) {
  yylex_init_extra(reader, &reader->scanner);
  yy_scan_bytes(reader->source->text, (int)reader->source->length, reader->scanner);
}

void tx_lexer_scan(tx_reader *reader) {
  reader->follows_target = reader->scanned.kind == ']' || reader->scanned.kind == TX_TOKEN_NAME;
  reader->scanned.kind = match(reader->scanner);
}
