#include "codegen/c_expr.h"
#include "ir/affine.h"
#include <inttypes.h>
#include <string.h>

// C's levels of precedence.
enum {
  CHOICE = 3,
  EITHER,
  BOTH,
  BIT_OR,
  BIT_XOR,
  BIT_AND,
  EQUALITY,
  RELATION,
  SHIFT,
  SUM,
  PRODUCT,
  PREFIX,
  ATOM
};
_Static_assert((int)ATOM == (int)TX_PRECEDENCE_ATOM, "names bind tightest");

const char *tx_cuda_type(tx_dtype type) {
  return type == TX_I32 ? "int" : type == TX_F32 ? "float" : type == TX_F64 ? "double" : tx_type_name(type);
}

const char *tx_memory_type(tx_dtype type) { return tx_cuda_type(type == TX_BOOL ? TX_U8 : type); }

tx_dtype tx_emitted_type(tx_expr node) {
  return node->type == TX_I64 && node->range.low > INT32_MIN && node->range.high <= INT32_MAX ? TX_I32
                                                                                              : node->type;
}

static const char *nested(tx_emitter *emitter, tx_c_expr c_expr, int precedence) {
  return c_expr.precedence < precedence ? tx_format(emitter->context, "(%s)", c_expr.text) : c_expr.text;
}

static tx_c_expr call(tx_emitter *emitter, tx_dtype type, const char *function, const char *arguments) {
  return (tx_c_expr){tx_format(emitter->context, "%s(%s)", function, arguments), type, ATOM};
}

static tx_c_expr as_type(tx_emitter *emitter, tx_c_expr c_expr, tx_dtype type) {
  return c_expr.type == type ? c_expr : call(emitter, type, tx_cuda_type(type), c_expr.text);
}

static tx_c_expr infix(tx_emitter *emitter, tx_dtype type, tx_c_expr a, const char *symbol, tx_c_expr b,
                       int precedence) {
  // Few remember how shifts and bitwise operators bind.
  int needed = precedence == SHIFT || (precedence >= BIT_OR && precedence <= BIT_AND) ? PRODUCT : precedence;
  return (tx_c_expr){tx_format(emitter->context, "%s %s %s", nested(emitter, a, needed), symbol,
                               nested(emitter, b, needed + 1)),
                     type, precedence};
}

static tx_c_expr real_literal(tx_emitter *emitter, tx_dtype type, double value) {
  const char *digits = tx_literal_text(emitter->context, type, (tx_scalar){.real = value});
  if (strchr(digits, 'n')) {
    const char *text = digits[0] == 'n' ? "not_a_number()" : digits[0] == '-' ? "-infinity()" : "infinity()";
    return as_type(emitter, (tx_c_expr){text, TX_F32, PREFIX}, type);
  }
  return (tx_c_expr){tx_format(emitter->context, "%s%s", digits, type == TX_F32 ? "f" : ""), type, PREFIX};
}

static tx_c_expr literal(tx_emitter *emitter, tx_dtype type, tx_scalar value) {
  if (tx_is_float(type))
    return real_literal(emitter, type, value.real);
  if (type == TX_BOOL)
    return (tx_c_expr){value.integer ? "true" : "false", type, ATOM};
  bool is_small = value.integer > INT32_MIN && value.integer <= INT32_MAX;
  if (!is_small && (type != TX_I64 || value.integer == INT64_MIN))
    return call(emitter, type, tx_cuda_type(type),
                tx_format(emitter->context, "0x%" PRIx64 "ULL", (uint64_t)value.integer));
  tx_c_expr digits = {tx_format(emitter->context, "%" PRId64 "%s", value.integer, is_small ? "" : "LL"),
                      is_small ? TX_I32 : TX_I64, PREFIX};
  return as_type(emitter, digits, type);
}

// Follows the op table's pattern, which is a call, a prefix or one infix operator.
static tx_c_expr fill_pattern(tx_emitter *emitter, const char *pattern, tx_dtype type,
                              const tx_c_expr *operands) {
  static const struct {
    const char *pattern, *symbol;
    int precedence;
  } operators[] = {{"$0 + $1", "+", SUM},        {"$0 - $1", "-", SUM},       {"$0 * $1", "*", PRODUCT},
                   {"$0 / $1", "/", PRODUCT},    {"$0 & $1", "&", BIT_AND},   {"$0 | $1", "|", BIT_OR},
                   {"$0 ^ $1", "^", BIT_XOR},    {"$0 < $1", "<", RELATION},  {"$0 <= $1", "<=", RELATION},
                   {"$0 == $1", "==", EQUALITY}, {"$0 != $1", "!=", EQUALITY}};
  for (int k = 0; k < TX_COUNT(operators); k++)
    if (strcmp(pattern, operators[k].pattern) == 0)
      return infix(emitter, type, operands[0], operators[k].symbol, operands[1], operators[k].precedence);
  if (pattern[1] == '$')
    return (tx_c_expr){tx_format(emitter->context, "%c%s", pattern[0], nested(emitter, operands[0], ATOM)),
                       type, PREFIX};
  tx_writer text = {.context = emitter->context};
  for (; *pattern; pattern++)
    if (*pattern == '$')
      tx_write(&text, "%s", operands[*++pattern - '0'].text);
    else if (*pattern != '#' || type == TX_F32)
      tx_write(&text, "%c", *pattern == '#' ? 'f' : *pattern);
  return (tx_c_expr){tx_written(&text), type, ATOM};
}

static bool is_negative_multiple(tx_expr term) {
  tx_expr factor = term->op == TX_OP_MULTIPLY ? term->operands[1] : term;
  return tx_is_constant(factor) && factor->value.integer < 0 && factor->value.integer > INT32_MIN;
}

static tx_c_expr division(tx_emitter *emitter, tx_expr node, tx_dtype type, tx_c_expr a, tx_c_expr b) {
  tx_expr divisor = node->operands[1];
  int64_t c = tx_is_constant(divisor) ? divisor->value.integer : 0;
  bool divides = node->op == TX_OP_FLOOR_DIVIDE;
  if (c > 0 && (c & (c - 1)) == 0)
    return divides
               ? infix(emitter, type, a, ">>",
                       literal(emitter, TX_I32, (tx_scalar){.integer = __builtin_ctzll((uint64_t)c)}), SHIFT)
               : infix(emitter, type, a, "&",
                       literal(emitter, tx_emitted_type(divisor), (tx_scalar){.integer = c - 1}), BIT_AND);
  if (node->operands[0]->range.low < 0 || divisor->range.low <= 0)
    return (tx_c_expr){0};
  tx_dtype natural = type == TX_I32 ? TX_U32 : TX_U64;
  return as_type(
      emitter, infix(emitter, natural, as_type(emitter, a, natural), divides ? "/" : "%", b, PRODUCT), type);
}

// Arithmetic on i64 that is known not to wrap needs no helper. Returns no text where it does.
static tx_c_expr index_arithmetic(tx_emitter *emitter, tx_expr node, tx_dtype type,
                                  const tx_c_expr *operands) {
  if (node->range.low == INT64_MIN || node->count != 2)
    return (tx_c_expr){0};
  tx_c_expr a = operands[1].type == type && node->op != TX_OP_FLOOR_DIVIDE
                    ? operands[0]
                    : as_type(emitter, operands[0], type),
            b = operands[1];
  switch (node->op) {
  case TX_OP_ADD:
    if (is_negative_multiple(node->operands[1]) && b.text[0] == '-' && b.precedence >= PRODUCT)
      return infix(emitter, type, a, "-", (tx_c_expr){b.text + 1, b.type, b.precedence}, SUM);
    return infix(emitter, type, a, "+", b, SUM);
  case TX_OP_MULTIPLY:
    if (tx_equals(node->operands[1], -1))
      return fill_pattern(emitter, "-$0", type, &a);
    return b.text[0] == '-' ? infix(emitter, type, b, "*", a, PRODUCT)
                            : infix(emitter, type, a, "*", b, PRODUCT);
  case TX_OP_FLOOR_DIVIDE:
  case TX_OP_MODULO: return division(emitter, node, type, a, b);
  default: return (tx_c_expr){0};
  }
}

static tx_c_expr logic(tx_emitter *emitter, tx_expr node, const tx_c_expr *operands) {
  switch (node->op) {
  case TX_OP_AND:
  case TX_OP_MIN: return infix(emitter, TX_BOOL, operands[0], "&&", operands[1], BOTH);
  case TX_OP_OR:
  case TX_OP_MAX: return infix(emitter, TX_BOOL, operands[0], "||", operands[1], EITHER);
  case TX_OP_NOT: return fill_pattern(emitter, "!$0", TX_BOOL, operands);
  default: return (tx_c_expr){0};
  }
}

static const char *pattern_of(tx_op op, tx_dtype type) {
  if (type == TX_I16 && op == TX_OP_ABS)
    return "to_short(wrapping_abs(int($0)))";
  return tx_is_float(type) ? tx_ops[op].cuda_float : tx_ops[op].cuda_integer;
}

static tx_c_expr table_op(tx_emitter *emitter, tx_expr node, const tx_c_expr *operands) {
  tx_dtype result = tx_emitted_type(node), declared = node->operands[0]->type;
  tx_dtype type = declared == TX_I64 && result != TX_I64 ? TX_I32 : declared;
  tx_c_expr typed[3], c_expr = {0};
  for (int k = 0; k < node->count; k++)
    type = operands[k].type == TX_I64 ? TX_I64 : type;
  if (declared == TX_BOOL)
    c_expr = logic(emitter, node, operands);
  else if (node->type == TX_I64)
    c_expr = index_arithmetic(emitter, node, type, operands);
  if (c_expr.text)
    return as_type(emitter, c_expr, result);

  for (int k = 0; k < node->count; k++)
    typed[k] = tx_is_predicate(node->op) ? operands[k] : as_type(emitter, operands[k], type);
  c_expr = fill_pattern(emitter, pattern_of(node->op, type), type, typed);
  // C's operators give bool for a comparison, and int for anything narrower.
  c_expr.type = tx_is_predicate(node->op)                             ? TX_BOOL
                : c_expr.precedence < ATOM && tx_type_bytes(type) < 4 ? TX_I32
                                                                      : type;
  return as_type(emitter, c_expr, result);
}

static tx_c_expr conversion(tx_emitter *emitter, tx_expr node, tx_c_expr value) {
  tx_dtype target = node->target;
  if (tx_is_float(value.type) && !tx_is_float(target) && target != TX_BOOL)
    return call(emitter, target, tx_format(emitter->context, "saturated<%s>", tx_cuda_type(target)),
                value.text);
  if (target == TX_I16 && value.type != TX_I16)
    return call(emitter, target, "to_short", value.text);
  if (target == TX_U64 && value.type == TX_I32 && node->operands[0]->range.low >= 0)
    value = as_type(emitter, value, TX_U32); // with no sign to extend, a product with it is cheaper
  if (!tx_is_narrow_float(target))
    return as_type(emitter, value, tx_emitted_type(node));
  if (value.type != TX_F32)
    value = tx_type_bytes(value.type) > 2 ? call(emitter, TX_F32, "rounded_to_odd", value.text)
                                          : as_type(emitter, value, TX_F32);
  return as_type(emitter, as_type(emitter, value, target), TX_F32);
}

static tx_c_expr choice(tx_emitter *emitter, tx_expr node, const tx_c_expr *operands) {
  tx_dtype type = tx_emitted_type(node);
  return (tx_c_expr){tx_format(emitter->context, "%s ? %s : %s", nested(emitter, operands[0], EITHER),
                               nested(emitter, as_type(emitter, operands[1], type), EITHER),
                               as_type(emitter, operands[2], type).text),
                     type, CHOICE};
}

static tx_c_expr check(tx_emitter *emitter, tx_expr node, const tx_c_expr *operands) {
  TX_LINE(emitter, "check_range(%s, %s, %s, %s, %" PRId64 ");", operands[1].text, operands[2].text,
          operands[3].text, tx_special_argument(emitter, TX_ARGUMENT_FAULT), node->number + 1);
  return operands[0];
}

const char *tx_raw_type(tx_emitter *emitter, tx_expr load) {
  const char *element = tx_memory_type(load->stage->type);
  return tx_load_width(load) == 1
             ? element
             : tx_format(emitter->context, "Vector<%s, %d>", element, tx_load_width(load));
}

static const char *usable(tx_emitter *emitter, const tx_stage *stage, const char *element) {
  bool as_stored = !tx_is_narrow_float(stage->type) && stage->type != TX_BOOL;
  return as_stored ? element
                   : call(emitter, TX_F32, tx_cuda_type(tx_compute_type(stage->type)), element).text;
}

const char *tx_loaded_value(tx_emitter *emitter, tx_expr load, const char *raw) {
  return tx_load_width(load) == 1 ? usable(emitter, load->stage, raw) : raw;
}

const char *tx_raw_load(tx_emitter *emitter, tx_expr load, const tx_c_expr *operands) {
  const char *pointer = tx_pointer_to(emitter, load->stage, false), *offset = operands[0].text;
  if (tx_map_get(&emitter->read_in_runs, load->stage))
    pointer = tx_format(emitter->context, "aligned(%s)", pointer);
  const char *wanted =
      tx_equals(load->operands[1], 1) ? "" : tx_format(emitter->context, ", %s", operands[1].text);
  int width = tx_load_width(load);
  if (width == 1)
    return tx_format(emitter->context, *wanted ? "load_if(%s, %s%s)" : "%s[%s]%s", pointer, offset, wanted);
  bool is_clipped = !tx_equals(load->operands[3], 0), is_shifted = !tx_is_multiple(load->operands[0], width);
  return tx_format(emitter->context, "load%s%s<%d>(%s, %s%s%s%s)", is_shifted ? "_shifted" : "",
                   is_clipped ? "_clipped" : "", width, pointer, offset, is_clipped ? ", " : "",
                   is_clipped ? operands[3].text : "", wanted);
}

tx_c_expr tx_node_to_c(tx_emitter *emitter, tx_expr node, const tx_c_expr *operands) {
  tx_dtype type = tx_emitted_type(node);
  switch (node->op) {
  case TX_OP_CONSTANT: return literal(emitter, type, node->value);
  case TX_OP_SIZE:
  case TX_OP_SLICE:
  case TX_OP_COUNTER:
    return as_type(emitter, (tx_c_expr){tx_number_argument(emitter, node), TX_I64, ATOM}, type);
  case TX_OP_GROUPED: return operands[0];
  case TX_OP_SELECT: return choice(emitter, node, operands);
  case TX_OP_CONVERT: return conversion(emitter, node, operands[0]);
  case TX_OP_REINTERPRET:
    return call(emitter, type, tx_format(emitter->context, "same_bits<%s>", tx_cuda_type(type)),
                operands[0].text);
  case TX_OP_CHECK: return check(emitter, node, operands);
  case TX_OP_LOAD:
    return (tx_c_expr){tx_loaded_value(emitter, node, tx_raw_load(emitter, node, operands)), type, ATOM};
  case TX_OP_ELEMENT:
    return (tx_c_expr){usable(emitter, node->operands[0]->stage,
                              tx_format(emitter->context, "%s[%s]", operands[0].text, operands[1].text)),
                       type, ATOM};
  default:
    if (node->op == TX_OP_INDEX && node->range.high == 0)
      return literal(emitter, type, (tx_scalar){0});
    if (!tx_is_table_op(node->op))
      TX_BUG(emitter->context, "a value is used in kernel %s where it has no name", emitter->kernel->name);
    return table_op(emitter, node, operands);
  }
}
