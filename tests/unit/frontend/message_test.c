// What a user reads when a program is wrong: the place, the complaint and the hint.
#include "tests/unit/frontend/program.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(messages, .fini = test_release);

// Each program follows this line.
#define INPUTS "input x: f32[4]; input m: f32[4, 5]; input n: i32[4]\n"

typedef struct {
  const char *program, *complaint, *hint;
} mistake;

static void expect_all(const mistake *mistakes, int count) {
  for (int k = 0; k < count; k++) {
    const char *text = tx_format(&test_context, INPUTS "%s\n", mistakes[k].program);
    front_expect_error(text, NULL, TX_ERROR_PROGRAM,
                       tx_format(&test_context, "p.tx:%s", mistakes[k].complaint));
    if (mistakes[k].hint)
      front_expect_error(text, NULL, TX_ERROR_PROGRAM,
                         tx_format(&test_context, "\nhint: %s", mistakes[k].hint));
  }
}

Test(messages, quote_the_line_and_count_columns_in_characters) {
  cr_assert_str_eq(front_try("input σσ: f32\r\noutput μ = σσ + sigma\r\nsigmas = 1", NULL).message,
                   "p.tx:2:17: error: `sigma` is not defined\n"
                   "    2 | output μ = σσ + sigma\n"
                   "      |                 ^~~~~");
}

Test(messages, explain_characters) {
  static const mistake mistakes[] = {
      {"y = x × 2", "2:7: error: unexpected character U+00D7", "outside names"},
      {"y = x\xc2\xa0+ 2", "2:6: error: unexpected character U+00A0, a non-breaking space",
       "type a plain space"},
      {"y = −x", "2:5: error: unexpected character U+2212, a typographic minus sign", "type `-`"},
      {"y = x –1", "2:7: error: unexpected character U+2013, a dash", "type `-`"},
      {"y = x\xe2\x80\x8b", "2:6: error: unexpected character U+200B, an invisible mark", "delete it"},
      {"import “a.tx”", "2:8: error: unexpected character U+201C, a curly quotation mark", "type `\"`"},
      {"y = x $ 2", "2:7: error: unexpected character `$`", NULL},
      {"# caf\xe9", "2:6: error: the byte 0xe9 is not valid in UTF-8 text", "save the file as UTF-8"},
      {"y = 2x", "2:5: error: `2x` is not a number", "a product needs its `*`"},
      {"y = 1__0", "2:5: error: `1__0` is not a number", NULL},
      {"y = i64(18446744073709551616)", "2:9: error: 1.84467e+19 does not fit in 64 bits", NULL},
      {"y = x > 0 && x < 1", "2:11: error: `&&` is not an operator", "the logical operators are `and`"},
      {"x /= 2", "2:3: error: `/=` is not an operator", NULL},
      {"x[i] := 0 if i", "2:14: error: the condition of an update must be bool", "compare it"},
      {"y = sum[0 < k < 2](x[k])", "2:15: error: comparisons do not chain",
       "write `a < b and b < c`; only an index"},
      {"y = 0 <= x < 1", "2:12: error: comparisons do not chain", NULL},
      {"y[1 <= i < 3] = 0", "2:3: error: the indices of a definition start at 0", "to write to a part"},
      {"y = sum[k < x](1)", "2:13: error: an extent must be a scalar, and `x` is", "give it a subscript"},
      {"y = sum[x[0] <= k < 2](1)", "2:9: error: a bound must be an integer, not f32", NULL},
      {"y = sum[j < k, k < j](1)", "2:16: error: the bounds of `k` cannot use the index `j`", NULL},
      {"y = sum[1 <= k < 2](cumsum[k](x[k]))", "2:28: error: `cumsum` runs from 0 along a whole index", NULL},
      {"y = concat(x, x, axis = 1)", "2:18: error: `x` is", "dimensions count from 0"},
      {"y = bitcast(x, u16(0))", "2:5: error: `bitcast` needs types of one width", "to keep the value"},
      {"y = bitcast(1.5, u32(0))", "2:5: error: a weak value has no bits", "give it a type"},
      {"y = bitcast(x > 0, u8(0))", "2:5: error: `bitcast` does not work on bool", NULL},
      {"input z: f32[2, ...]", "2:17: error: `...` can stand only at the start of an input's shape", NULL},
      {"weights z: f32[..., 2]", "2:16: error: `...` can stand only at the start", NULL},
      {"y = concat(x, x, x)", "2:18: error: `concat` joins two tensors", "nest the calls"},
      {"y = sum[k <= 2](x[k])", "2:9: error: `k <= 2` does not bind an index",
       "a range ends before its bound"},
      {"x[0] *= 2", "2:6: error: `*=` works only on whole tensors", "to scale some elements"},
      {"y = x if x > 0 else 0", "2:7: error: expected",
       "`if` starts a statement, or guards an update; choose between values"},
      {"if true { y = x } elif true { y = x }", "2:19: error: expected", "write `else if`"},
      {"y = x; else { y = x }", "2:8: error: expected a statement", "`else` follows the `}` of an `if`"},
      {"if true { output y = x }", "2:18: error: `output` must be at the top level", NULL},
      {"if false { z = x }; y = z", "2:25: error: `z` is not defined", "the `if` on line 2 defines it"},
      {"exp(x)", "2:1: error: nothing takes the result of `exp`", "give it a name"},
      {"y = require(true, \"a\")", "2:5: error: `require` is a statement", NULL},
      {"require(true, 3)", "2:15: error: the text of `require` must be a string", NULL},
      {"require(dim(x, 0) > 99, \"short\")", "2:1: error: short", "`dim(x, 0)` is 4"},
      {"y = has(x, \"a\")", "2:9: error: the first argument of `has` must be a group", NULL},
      {"y = setting(x, \"a\", 1, 2, 3)", "2:5: error: `setting` takes at most 4 arguments, not 5", NULL},
      {"import \"a.tx", "2:8: error: this `\"` is not closed", NULL},
  };
  expect_all(mistakes, TX_COUNT(mistakes));
}

Test(messages, explain_syntax) {
  static const mistake mistakes[] = {
      {"y = (x + 2\nz = 3", "3:1: error: expected `)`, not `z`", "the `(` on line 2 is still open"},
      {"y = x +", "2:8: error: expected an expression, not the end of the file", NULL},
      {"y = x x", "2:7: error: expected the end of the line, not `x`", NULL},
      {"y = x[1:3]", "2:8: error: expected `,` or `]`, not `:`", "there are no slices"},
      {"state = 3", "2:7: error: expected a name, not `=`", "`state` is a reserved word"},
      {"y = 0 < x < 1", "2:11: error: comparisons do not chain", "write `a < b and b < c`"},
      {"y[i] = x[i] + x[i - 1] ?? 0", "2:24: error: `??` needs parentheses to mix with `+`", NULL},
      {"y = x ?? 0", "2:5: error: the left side of `??` must be a read", NULL},
      {"y = 2 (x + 1)", "2:5: error: `2` is not a function", "is an operator missing"},
      {"x := 1", "2:1: error: `:=` needs subscripts on its left", NULL},
      {"a, a = f(x)", "2:4: error: `a` is named twice", NULL},
      {"def f(v) { w = v }", "2:5: error: `f` must end with `return`", NULL},
      {"def f(v) { output v; return v }", "2:19: error: `output` must be at the top level", NULL},
      {"return x", "2:1: error: `return` must be the last statement of a function", "a program's results"},
      {"input v: f32[2] = 1", "2:19: error: only a scalar input can have a default", NULL},
      {"input g.*", "2:7: error: only weights and states can be a group", "write `weights g.*`"},
  };
  expect_all(mistakes, TX_COUNT(mistakes));
}

Test(messages, explain_names) {
  static const mistake mistakes[] = {
      {"scale = 2; y = x * scael", "2:20: error: `scael` is not defined", "did you mean `scale`?"},
      {"y = z\nz = 1", "2:5: error: `z` is not defined", "it is defined later, on line 3"},
      {"for k < 2 { }; y = k", "2:20: error: `k` is not defined", "a counter lives only inside its loop"},
      {"y[i] = m[i, col]", "2:13: error: `col` is not defined", "an index is bound on the left"},
      {"y = sofmax(x)", "2:5: error: there is no function `sofmax`", "did you mean `softmax`?"},
      {"y = x(0)", "2:5: error: there is no function `x`", "subscripts go in square brackets"},
      {"y = sum(x)", "2:5: error: `sum` needs an index to run over", "write `sum[i](x[i])`"},
      {"y = max(x)", "2:5: error: `max` takes 2 arguments, not 1", "the reduction is `max[i](x[i])`"},
      {"y = summ[i](x[i])", "2:5: error: `summ` is not a reduction or a scan", "did you mean `sum`?"},
      {"y = m.T", "2:7: error: `m` is not a group, so it has no member `T`", "write `transpose(x)`"},
      {"input v: fp16", "2:10: error: unknown type `fp16`", "did you mean `f16`?"},
      {"input x: f16", "2:7: error: `x` is already defined, on line 1", NULL},
      {"input v: f32[N]; size N = 2", "2:23: error: `N` is already defined", "declare a size before"},
      {"input v: f32[N]", "2:14: error: the size `N` has no value", "bind a tensor"},
      {"size N = 2; N = 3", "2:13: error: `N` is a size, so it cannot be redefined", NULL},
      {"for k < 2 { k += 1 }", "2:13: error: `k` is a loop counter, so it cannot be redefined", NULL},
      {"output missing", "2:8: error: `missing` is not defined", NULL},
      {"y = grad(x, x)", "2:10: error: `grad` needs a scalar", "reduce it first"},
      {"y = grad(x[0], 2 * x)", "2:16: error: `2 * x` is a new value", "give it a name"},
      {"c = 2.0; y = grad(c * x[0], c)", "2:29: error: `c` is made of numbers", "make it an input"},
      {"c = [2.0, 3]; y = grad(c[0] * x[0], c)", "2:37: error: `c` is made of numbers", "make it an input"},
  };
  expect_all(mistakes, TX_COUNT(mistakes));
}

Test(messages, explain_types_and_shapes) {
  static const mistake mistakes[] = {
      {"y = x ^ 2", "2:7: error: `^` works on integers and bools, not on f32", "`^` is not a power"},
      {"y = not x", "2:5: error: an operand of `not` must be bool, not f32", NULL},
      {"y = any[i](n[i])", "2:12: error: the operand of `any` must be bool, not i32", NULL},
      {"y = zeros(4) - 1; y[0] max= u8(n[0])", "2:19: error: -1 does not fit in u8", NULL},
      {"y = u32(n) + -1", "2:12: error: -1 does not fit in u32", NULL},
      {"y = n < 0xffffffffffffffff", "2:7: error: an integer of 2^63 or more may meet only u64 or a float",
       NULL},
      {"input v: u8 = 256", "2:15: error: `256` does not fit in u8", NULL},
      {"y = x + m", "2:7: error: the shapes [4] and [4, 5] do not broadcast", NULL},
      {"y = m @ m", "2:7: error: cannot multiply [4, 5] by [4, 5]", "does the right side need `transpose`?"},
      {"y[i] = x[i] @ x[i]", "2:13: error: `@` needs tensors", "`*` multiplies"},
      {"y = reshape(m, 3, 7)", "2:5: error: the new shape does not have as many elements as `m`", NULL},
      {"y = dim(m, 2)", "2:12: error: `m` is [4, 5], so it has no dimension 2", NULL},
      {"y[i < 8 / 2] = 0", "2:7: error: an extent must be an integer, not a float", "`//` divides integers"},
      {"y[i < -1] = 0", "2:7: error: an extent cannot be negative, and this is -1", NULL},
      {"y = [x[0], 1]", "2:6: error: a tensor that is written out holds compile-time numbers", NULL},
      {"state s: f32[4]\ns = m", "3:1: error: the state `s` is declared as [4], but ends as [4, 5]", NULL},
      {"size T <= 8; weights w: f32[T + 1]", "2:29: error: the shape of a weight cannot depend on a bounded",
       NULL},
  };
  expect_all(mistakes, TX_COUNT(mistakes));
}

Test(messages, explain_ranges) {
  static const mistake mistakes[] = {
      {"y[i] = m[i, i]", "2:13: error: the index `i` ranges over 4 in `m[i, i]`, but over 5", NULL},
      {"y[i] = x[i + 1]", "2:3: error: the index `i` has no range", "give its extent, as in `i < n`"},
      {"y[i, j] = m[i][j]", "2:13: error: what stands before a subscript cannot use the index `i`",
       "write `x[i, j]`"},
      {"y[0] = 1", "2:3: error: `0` is not a new index", "an index is bound as `i` or `i < n`"},
      {"y[i, j] = m[i, j] - m[i, j + 2]",
       "2:26: error: subscript 5 is out of range in dimension 1 of `m`, which is [4, 5], when j = 3",
       "use `?? 0`"},
      {"y = x[-1]", "2:7: error: subscript -1 is out of range", "a negative subscript does not wrap"},
      {"x[i + 1] := n[i]", "2:3: error: subscript 4 is out of range", "give the index a smaller extent"},
      {"k[i < 4] = 2 * i; y[i] = x[k[i]]", "2:28: error: subscript 4 is out of range", NULL},
      {"k = [1, 7]; y[i] = x[k[i]]", "2:22: error: subscript 7 is out of range", NULL},
      {"y[i < 4] = where(i / 2 < 2, x[i + 1], 0)", "2:31: error: subscript 4 is out of range", NULL},
      {"y[i < 4] = where(i > 0, cumsum[i](x[i - 1]), 0)", "2:37: error: subscript -1 is out of range", NULL},
      {"def pick(c, v) = where(c, v, 0)\ny[i < 4] = pick(i > 0, x[i - 1])", "3:26: error: subscript -1",
       NULL},
  };
  expect_all(mistakes, TX_COUNT(mistakes));
}

Test(messages, blame_the_users_call) {
  static const mistake mistakes[] = {
      {"y = rms_norm(m, x)", "2:5: error: in `rms_norm`, the shapes [4, 5] and [4] do not broadcast", NULL},
      {"y = transpose(x)", "2:15: error: `transpose` needs `x[..., M, N]`, but `x` is [4]", NULL},
      {"y[i] = softmax(x[i])", "2:16: error: `softmax` needs", "call it on the whole tensor"},
      {"y = clamp(x, 0)", "2:5: error: `clamp` needs an argument for `hi`", NULL},
      {"y = relu(x, 0)", "2:13: error: `relu` takes 1 argument, not 2", NULL},
      {"y = relu(x, x = x)", "2:13: error: `x` is given twice", NULL},
      {"y = rms_norm(x, x, esp = 1)", "2:20: error: `rms_norm` has no parameter `esp`",
       "did you mean `eps`?"},
      {"def f(a[N], b[N, N]) = a\ny = f(x, m)",
       "3:10: error: `f` needs `b[N, N]` with N = 4, but `m` is [4, 5]", NULL},
      {"def f(v) = v ^ 2\ny = f(x)", "2:14: error: `^`",
       "`^` is not a power; write `**`; this is reached from `f(x)` at p.tx:3"},
      {"def f(v) { return v, v }\ny = f(x) + 1", "3:5: error: `f` has 2 results, where one is needed", NULL},
  };
  expect_all(mistakes, TX_COUNT(mistakes));
}

Test(messages, note_a_product_that_one_operand_widens) {
  front_lower(INPUTS "output y = bf16(x) @ bf16(m); output z = sum[i](bf16(x[i]) * x[0])", NULL);
  cr_assert_null(test_context.first_remark);
  front_lower(INPUTS "for k < 3 { y = x @ bf16(m) }\noutput y", NULL);
  cr_assert(strstr(test_context.first_remark->text, "p.tx:2:19: note: this product is computed in f32"));
  cr_assert_null(test_context.first_remark->next);
}

Test(messages, print_extents_as_they_would_be_written) {
  front_expect_error("size T <= 8; input a: f32[2 * T + 1]; input b: f32[min(T, 3), 9 - T]; output y = a + b",
                     NULL, TX_ERROR_PROGRAM,
                     "the shapes [2 * T + 1] and [min(T, 3), 9 - T] do not broadcast");
}
