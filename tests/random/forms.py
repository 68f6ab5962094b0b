"""The pieces of text that random programs are made of. `$` and `#` stand for operands."""

# Each keeps its argument inside the domain, and its result of a moderate size.
UNARY = (
    *(f"{name}($)" for name in ("sin", "cos", "atan", "tanh", "erf", "abs", "relu", "sigmoid", "f64")),
    *(f"{name}($)" for name in ("silu", "softplus", "gelu", "gelu_tanh", "wave")),
    *(f"{name}(0.5 + $ ** 2)" for name in ("sqrt", "rsqrt", "log", "log2", "log10", "log1p", "lgamma")),
    *("asinh($)", "acosh(1.5 + $ ** 2)", "erfc($)"),
    *(f"{name}(sin($))" for name in ("exp", "exp2", "expm1", "tan", "sinh", "cosh")),
    *(f"{name}(0.9 * sin($))" for name in ("asin", "acos", "atanh")),
    *(f"($ * {name}(0.7 * $ + 0.21))" for name in ("sign", "floor", "ceil", "round", "trunc")),
    *(
        "(-$)",
        "($ ** 2)",
        "(sin($) ** 3)",
        "((2 + sin($)) ** -2)",
        "((2 + sin($)) ** 1.7)",
        "(1.5 ** sin($))",
    ),
    *("($ ** 1)", "($ ** 0)", "(0.3 * $)", "($ / 3)", "(1 - $)", "clamp($, -0.6, 0.8)", "($ % 0.77)"),
)
BINARY = (
    *("($ + #)", "($ - #)", "($ * #)") * 3,
    *("($ / (2 + sin(#)))", "max($, #)", "min($, #)", "atan2($, 2 + sin(#))", "((2 + sin($)) ** sin(#))"),
    *("(($ + 0.13) % (2 + sin(#)))", "($ * (($ + 0.13) // (2 + sin(#))))", "blend($, #)"),
    "hypot($, 2 + sin(#))",
    *("where($ > 0.11, sqrt($), #)", "where($ < 0.23, #, log($))", "where($ > 0.31 and # < 0.53, $, -#)"),
)
FUNCTIONS = """def wave(v, k = 2) = v * cos(k * v)
def blend(a, b) { s = sigmoid(a); return s * a + (1 - s) * b }
def split(v[..., N]) { m[...] = mean[j](v[..., j]); c[..., j] = v[..., j] - m[...]; return c, m }"""

# Of the indices I and J, for a dimension D.
SUBSCRIPTS = (
    *("I + 1", "I - 1", "2 * I", "2 * I + 1", "3 * I - 2", "D - 1 - I", "D - 2 * I", "0", "D - 1"),
    *("I + J", "I + J - 1", "I - J", "2 * I + J", "2 * I + 3 * J - 1", "3 * I + J", "D - 1 - I - J"),
    *("I // 2", "(I + 1) // 3", "(I - 1) // 2", "(I + J) // 2", "I % 2", "(I + 2) % D", "(I - J) % D"),
    *("I // 2 * 2", "I % 2 + 2 * J", "I * J", "I ^ 1", "min(I, D - 1)", "max(I - 1, 0)", "abs(I - J)"),
)
DATA_SUBSCRIPTS = ("ids[I % 7] % D", "(ids[I % 7] + J) % D", "(at + I) % D", "at % D")
DOUBTFUL_DATA_SUBSCRIPTS = ("ids[I % 7] % (D + 2) - 1", "at % 3 + I - 1")

# Each defines @ along the last dimension of $.
ROW_FUNCTIONS = (
    *("@ = softmax($)", "@ = log_softmax($)", "@ = softmax(0.3 * $) * $", "@ = layer_norm($, 1.5, $, 0.1)"),
    "@ = rms_norm($, $, eps = 0.1)",
    "@[..., j] = exp($[..., j] - logsumexp($)[...])",
    "@[..., j] = exp(sin($[..., j])) / sum[k](exp(sin($[..., k])))",
    "m[...] = max[j]($[..., j]); e[..., j] = exp($[..., j] - m[...])\n"
    "@[..., j] = e[..., j] / sum[k](e[..., k])",
    "m[...] = max[j]($[..., j]); @[..., j] = exp($[..., j] - m[...]) / (1 + sum[k](exp($[..., k] - m[...])))",
    "m[...] = max[j]($[..., j]); e[..., j] = exp($[..., j] - m[...])\n"
    "@[..., j] = e[..., j] / sum[k](e[..., k]) + e[..., j]",
    "m[...] = max[j]($[..., j]); @[..., j] = $[..., j] * log(sum[k](exp($[..., k] - m[...])))",
    "m[...] = max[j]($[..., j]); @[..., j] = $[..., j] + 2 * m[...] + log(sum[k](exp($[..., k] - m[...])))",
    "e[..., j] = where(j % 3 != 1, $[..., j], -inf); @ = softmax(e)",
    "c, m = split($); @[..., j] = c[..., j] * sin(m[...])",
    "@[..., j] = $[..., j] * $[..., argmax[k]($[..., k])]",
    "@[..., j] = $[..., argsort[j]($[..., j])] * (j % 3)",
    "@[..., j] = $[..., j] - median($)[...]",
    "p[..., i < (dim($, -1) + 1) // 2] = max[k < 3]($[..., 2 * i + k - 1] ?? -inf)\n"
    "@[..., j] = $[..., j] * p[..., j // 2]",
    "@[..., j] = $[..., j] + mean[max(j - 2, 0) <= k < j + 1]($[..., k])",
    "@[..., j] = $[..., j] * max[ids[j % 7] % dim($, -1) <= k < dim($, -1)](sin($[..., k]))",
    "@[..., j] = $[..., j] + sum[k < (at + j) % (dim($, -1) + 1)](sin($[..., k]) / 8)",
    "c = $; c[..., ids[j % 7] % dim($, -1)] max= sin($[..., j]) if j % 3 != 1; @ = c",
    "c = $; c[..., 1 <= j < dim($, -1)] -= $[..., j - 1] if $[..., j] > 0.11; c *= 0.5; @ = c",
    "c = concat($, sin($), axis = -1); @[..., j] = $[..., j] * c[..., 2 * j] + zeros(2)[j % 2]",
    "@[..., j] = $[..., j] * quantile($, 0.3)[...]",
    "best, places = topk($, min(3, dim($, -1))); @[..., j] = $[..., j] + sum[k](best[..., k] * (k + 1))",
)

# Likewise, but by way of `r`, which is NaN wherever $ is below -1. A `where` hides all that comes of that.
ROW_IS_SAFE = "low[...] = min[j]($[..., j]); @[..., j] = where(low[...] > -0.9, c[..., j], $[..., j])"
START_IS_SAFE = "low[..., j] = cummin[j]($[..., j]); @ = where(low > -0.9, c, $)"
GUARDED_FUNCTIONS = (
    "c = wave(r) * $; @ = where($ > -0.9, c, 0.3)",
    "c = r * r; @ = where($ > -0.9, c, 0) + where($ < -0.5, $, sin(c))",
    "@[..., j] = where(($[..., j - 1] ?? -1) > -0.9, r[..., j - 1] ?? 0, -$[..., j])",
    "@[..., j] = sum[k](where($[..., k] > -0.9, r[..., k] * $[..., j], 0))",
    "@[..., j] = $[..., j] * max[k](where($[..., k] > -0.9, r[..., k], 0))",
    "c = r; c[..., 0] += sin(r[..., 0]); @ = where($ > -0.9, c * c, $)",
    "c[..., j] = r[..., (j + at) % dim(r, -1)] * r[..., j]; " + ROW_IS_SAFE,
    *(f"c = {call}; {ROW_IS_SAFE}" for call in ("softmax(r)", "layer_norm(r, 2, 0, 0.1)")),
    *(f"c[..., j] = r[..., j] * {kind}[k](cos(r[..., k])); {ROW_IS_SAFE}" for kind in ("sum", "prod", "max")),
    *(f"c[..., j] = cum{kind}[j](cos(r[..., j])); {START_IS_SAFE}" for kind in ("sum", "prod", "max")),
)

# ---- For programs of every type. Each table has those of one operand, and those of two.

FLOATS = ("bf16",) * 6 + ("f16",) * 3 + ("f32",) * 7 + ("f64",) * 2 + ("f8e4m3", "f8e5m2")
INTEGERS = ("i8", "i8", "u8", "i16", "u16", "i32", "i32", "u32", "i64")

# On small whole numbers these round nothing, so they may jump.
EXACT = (
    (
        *(f"{name}($)" for name in ("abs", "relu", "sign", "f32", "f64", "bf16", "f16", "f8e4m3", "f8e5m2")),
        *(f"{name}($ / 4)" for name in ("floor", "ceil", "round", "trunc")),
        *("(-$)", "(+$)", "($ ** 2)", "($ / 2)", "($ % 3)", "($ % -1.5)", "($ // 2)", "clamp($, -1, 2)"),
        *("($ * 1)", "($ * 0)", "($ + 0)", "(0 - $)", "($ - $)", "(1.5 * $)", "($ + 1)", "max($, 0)"),
        *("($ * stop_grad($))", "bitcast(bitcast(f32($), u32(0)) ^ 0x80000000, f32(0))"),
        "bitcast(bitcast(f16($), i16(0)) & 0x7fff, f16(0))",
    ),
    (
        *("($ + #)", "($ - #)", "($ * #)") * 3,
        *("max($, #)", "min($, #)", "($ * # + $)", "($ * # - # * 2)", "cast($, #)", "abs($ - #)"),
        *("where($ > 0, $, #)", "where($ == #, 1.5, #)", "($ % (1 + abs(#)))", "($ // (1 + abs(#)))"),
    ),
)

# These make infinities and NaN, or tell them apart.
UNGUARDED = (
    (
        *(f"{name}($)" for name in ("log", "log1p", "log2", "sqrt", "rsqrt", "asin", "acos", "exp", "expm1")),
        *("(1 / $)", "($ / 0)", "($ ** 0.5)", "($ ** -1)", "where(isnan($), 2, $)", "where(isinf($), 0, $)"),
        *("where($ > 0, $, -inf)", "where($ != $, inf, $)", "where($ < 2, $, nan)", "max($, -inf)"),
    ),
    ("($ / #)", "($ ** #)", "($ % #)", "($ // #)", "where(not ($ < #), $, #)", "min($ + inf, #)"),
)

ON_INTEGERS = (
    (
        *(f"{name}($)" for name in (*INTEGERS, "abs", "sign", "relu")),
        *("(-$)", "(~$)", "($ + 1)", "($ * 3)", "($ ** 2)", "($ ** 3)", "($ & 15)", "($ >> 4)", "($ << 3)"),
        *("($ // 3)", "($ // 4)", "($ % 5)", "($ % 8)", "(i32($) // -2)", "(i64($) % -3)", "($ // 0)"),
        *("($ // 4 * 4 + $ % 4)", "(($ >> 4) & 15)", "(($ & 15) - 8)", "clamp($, 1, 7)", "($ >> 70)"),
        *("(i64($) * 4611686018427387904 // 4)", "(($ + 100) % 7 // 2)", "i64(u64($) >> 60)", "(-$ % 4)"),
    ),
    (
        *(f"($ {sign} #)" for sign in ("+", "-", "*", "+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>")),
        *(f"i64(u64($) {sign} u64(#))" for sign in ("+", "*", "//", "%", ">>")),
        *("max($, #)", "min($, #)", "($ << (# & 7))", "($ ** (# % 5))", "i64(max(u64($), u64(#)))"),
        *("where($ < #, $, #)", "where(u64($) < #, 1, #)", "((2 * $ + #) // 2)", "((4 * $ + #) % 2)"),
    ),
)
ON_BOOLEANS = (
    ("(not $)", "(~$)", "($ == true)", "($ and true)", "($ or not $)"),
    (*(f"($ {sign} #)" for sign in ("and", "or", "&", "|", "^", "==", "!=", "<")), "max($, #)", "min($, #)"),
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")

# Of the indices I and J.
MASKS = (
    *("I <= J", "J <= I", "J < I", "I == J", "abs(I - J) < 5", "J <= I + at % 40", "J % 2 == 0 or J == 1"),
    *("I // 16 == J // 16 or J == 0", "J <= I and I - J < 33", "J < 20", "I + J >= 7", "ids[J % 7] > 30"),
    *("J <= min(I, 70)", "max(J, 9) < I + at", "i8(J) <= I", "-J > -I", "u8(J + at) < 100", "2 * J - I < 50"),
)

# The weights of an attention `@_p`, from its scores `@_s`.
WEIGHTS = (
    *("@_p = softmax(@_s)",) * 3,
    "@_p = exp(log_softmax(@_s))",
    "@_p = sigmoid(@_s) / 4",
    "@_p = relu(@_s) / 8",
    "@_p[..., j] = exp(@_s[..., j] - logsumexp(@_s)[...])",
    "output @_l = logsumexp(@_s); @_p[..., j] = exp(@_s[..., j] - @_l[...])",
    "@_m[...] = max[j](@_s[..., j]); @_p[..., j] = exp(@_s[..., j] - @_m[...]) / 4",
)

# Like ROW_FUNCTIONS, but only for kernels: these have no derivative, or no use for one.
MORE_ROW_FUNCTIONS = (
    "@ = dropout($, 0.25, at)",
    "@ = $ + uniform($, 7)",
    "@ = $ * normal($, at + 1)",
    "m[...] = mean[j]($[..., j]); @[..., j] = $[..., j] * mean[k](($[..., k] - m[...]) ** 2)",
    "m[...] = max[j](abs($[..., j])); @[..., j] = $[..., j] / (1 + m[...])",
    "m[...] = min[j]($[..., j]); @[..., j] = $[..., j] + log(sum[k](exp(m[...] - $[..., k])))",
    "m[...] = max[j]($[..., j]); @[..., j] = $[..., j] + sum[k](exp(2 * ($[..., k] - m[...])) * $[..., k])",
    "m[...] = max[j]($[..., j]); @[..., j] = where($[..., j] == m[...], $[..., j], 0)",
    "@[..., j] = cumsum[j](softmax($)[..., j])",
    "m = mean[...]($[...]); @ = $ - m",
)

# Small integers, at column k of row n of `#`, each with its type and how many of them an element holds.
QUANTISED = (
    ("u8", 2, "i32((#[n, k // 2] >> (4 * (k % 2))) & 15) - 8"),
    ("u8", 2, "i32(((#[n, k // 2] >> (4 - 4 * (k % 2))) & 15) ^ 8) - 8"),
    ("u8", 2, "where(k % 2 == 0, #[n, k // 2] & 15, #[n, k // 2] >> 4)"),
    ("u8", 4, "((#[n, k // 4] >> (2 * (k % 4))) & 3) + -1"),
    ("i32", 8, "((#[n, k // 8] >> (4 * (k % 8))) & 15) - 7"),
    ("u32", 8, "(#[n, k // 8] >> (4 * (k % 8))) & 13"),
    ("i8", 1, "#[n, k]"),
    ("i8", 1, "#[n, k] >> 4"),
    ("u8", 1, "#[n, k] - 128"),
)

# The body of a loop over layers, each of which has its own slice of the weights `#`.
LAYERS = (
    "@ += tanh(@ ` #[l] / 16)",
    "@ = relu(rms_norm(@, 1) ` transpose(#[l])) / 8",
    "@ = @ + silu(rms_norm(@, #[l][0]) ` #[l] / 16) * (@ ` #[0]) / 64",
    "@ = softmax(@ ` #[l] / 16) + #[l][l % dim(#, 1)]",
)

# Each has its type E, and defines @ from $, which has rows of D, and from the square matrices # and ~.
DELICATE = (
    ("bf16", "@_a = E(4 + $ / 8); @_w = E(4 + # / 8); @ = softmax(@_a ` @_w - 16 * D)"),
    ("bf16", "@_a = E(4 + $ / 8); @_w = E(4 + # / 8); @ = @_a ` @_w - @_a ` E(4 + ~ / 8)"),
    ("f16", "@_a = E(200 * $); @_w = E(200 * #); @ = layer_norm(@_a ` @_w / 65536, 1, 0)"),
    ("f16", "@[i, j] = log(sum[k](exp(9 + 4 * sin($[i, k])) * exp(#[k, j] - 9)))"),
    ("f16", "@_v[i] = sum[k]((300 * $[i, k]) ** 2); @[i, j] = $[i, j] * @_v[i] / (1 + @_v[0])"),
    ("f16", "@_c[i, j] = cumsum[j](9000 * abs($[i, j])); @[i, j] = @_c[i, j] / (1 + @_c[0, D - 1])"),
    ("bf16", "@_m[j] = mean[i]($[i, j] + 300); @[i, j] = ($[i, j] + 300) - @_m[j]"),
    ("bf16", "@_s = E(3 + $ / 4) ` E(3 + # / 4); @ = softmax(@_s) ` ~; output @_top = logsumexp(@_s)"),
    *(
        (element, "@_h = $ ` # + ~[0]; @_f = @_h + @_h ` ~; @_g = grad(sum[k](max[i](@_f[i, k])), $)\n"
         "@[i, j] = sum[r](f32(@_g[r, j])) / D + $[i, j]")
        for element in ("f16", "bf16")
    ),
    ("bf16", "@_h = $ * 0.3 + 0.1; @_m[j] = max[i](@_h[i, j]); @ = where(@_h == @_m, 9, $)"),
)  # fmt: skip
