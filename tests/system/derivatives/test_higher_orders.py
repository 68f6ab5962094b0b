"""Three derivatives of the library and the built-ins against exact values, at zero and in the tails."""

import functools

import ml_dtypes
import mpmath as mp
import numpy as np
import pytest

ORDERS = (1, 2, 3)
DIGITS = 120  # a difference quotient must show 1e-87 beside 200

# The type, the error that it allows, and the magnitude below which it has lost its digits.
TYPES = {
    "f64": (np.float64, 1e-11, 1e-100),
    "f32": (np.float32, 3e-5, 1e-32),
    "bf16": (ml_dtypes.bfloat16, 4e-2, 1e-32),
    "f16": (np.float16, 6e-3, 1e-4),
}

NEAR = [0, 2**-12, -(2**-12), 0.5, -1, 3]
TAILS = NEAR + [sign * size for size in (8, 12, 20, 50, 88, 100, 200, 1024, 49152) for sign in (1, -1)]
MODERATE = [x for x in TAILS if abs(x) <= 50]
POSITIVE = [2**-3, 0.5, 1, 3, 50, 1024]
UNIT = [0, 2**-12, 0.5, -0.75]


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def gelu_tanh(x):
    return x * sigmoid(2 * mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))


# The text, its meaning, the points, and whether the tails keep their own digits rather than those of 1.
ELEMENT_WISE = [
    ("sigmoid(x)", sigmoid, TAILS, True),
    ("softplus(x)", softplus, TAILS, True),
    ("silu(x)", lambda x: x * sigmoid(x), TAILS, False),
    ("gelu(x)", lambda x: x * mp.ncdf(x), TAILS, False),
    ("gelu_tanh(x)", gelu_tanh, TAILS, False),
    ("relu(x) ** 4", lambda x: max(x, 0) ** 4, NEAR, False),
    ("x * sigmoid(1.702 * x)", lambda x: x * sigmoid(mp.mpf("1.702") * x), TAILS, False),
    ("x * tanh(softplus(x))", lambda x: x * mp.tanh(softplus(x)), TAILS, False),
    ("3 / (exp(-x) + 2)", lambda x: 3 / (mp.exp(-x) + 2), TAILS, True),
    ("exp(x) / (1 + exp(x))", sigmoid, MODERATE, True),
    ("1 - 2 / (exp(2 * x) + 1)", mp.tanh, TAILS, True),
    ("log(1 + exp(x))", softplus, TAILS, True),
    ("-log1p(exp(-x))", lambda x: -softplus(-x), TAILS, True),
    ("max(x, 0) - x / 4 + log(1 + exp(-abs(x)))", lambda x: softplus(x) - x / 4, TAILS, True),
    ("min(x, 0) - log1p(exp(-abs(x)))", lambda x: -softplus(-x), TAILS, True),
    ("where(x > 0, x, expm1(x))", lambda x: x if x > 0 else mp.expm1(x), TAILS[1:], False),
    ("tanh(x)", mp.tanh, TAILS, False),
    ("erf(x)", mp.erf, TAILS, False),
    ("atan(x)", mp.atan, TAILS, False),
    ("atan2(x, 2)", lambda x: mp.atan2(x, 2), TAILS, False),
    ("atan2(2, x)", lambda x: mp.atan2(2, x), TAILS, False),
    ("exp(x) + exp2(x) + expm1(x)", lambda x: 2 * mp.exp(x) + 2**x, [*NEAR, -200, -49152], False),
    ("sinh(x) + 2 * cosh(x)", lambda x: mp.sinh(x) + 2 * mp.cosh(x), NEAR, False),
    ("sin(x) + 2 * cos(x)", lambda x: mp.sin(x) + 2 * mp.cos(x), TAILS, False),
    ("tan(x)", mp.tan, NEAR, False),
    ("asin(x) + 3 * acos(x)", lambda x: mp.asin(x) + 3 * mp.acos(x), UNIT, False),
    ("log(x) + log2(x) + log1p(x)", lambda x: mp.log(x) + mp.log(x, 2) + mp.log1p(x), POSITIVE, False),
    ("log10(x) + lgamma(x)", lambda x: mp.log10(x) + mp.loggamma(x), POSITIVE[:4], False),
    ("lgamma(x)", lambda x: mp.log(abs(mp.gamma(x))), [-0.375, -2.25, -20.125], False),
    ("asinh(x) + 3 * hypot(x, 2)", lambda x: mp.asinh(x) + 3 * mp.hypot(x, 2), NEAR, False),
    ("acosh(x)", mp.acosh, [1.0625, 2, 1000], False),
    ("atanh(x) + erfc(x)", lambda x: mp.atanh(x) + mp.erfc(x), UNIT, False),
    ("sqrt(x) + rsqrt(x) + 1 / x", lambda x: mp.sqrt(x) + 1 / mp.sqrt(x) + 1 / x, POSITIVE, False),
    ("x ** 0 + x ** 1 + x ** 2 + x ** 3 + x ** 4", lambda x: 1 + x + x**2 + x**3 + x**4, NEAR, False),
    ("x ** stop_grad(0 * x + 1) + x ** stop_grad(0 * x + 2)", lambda x: x + x**2, [*NEAR, 2**-100], False),
    ("2 ** x + x ** x", lambda x: 2**x + x**x, POSITIVE[:4], False),
]


def softmax(x):
    return [mp.exp(each) / sum(map(mp.exp, x)) for each in x]


def logsumexp(x):
    return mp.log(sum(map(mp.exp, x)))


def normalised(x, eps):
    return [each / mp.sqrt(sum(other**2 for other in x) / len(x) + eps) for each in x]


SCORES = [
    [0, 0, 0, 0],
    [1, -2, 1, 0.5],
    [200, 199, -200, 0],
    [-1024, -1024, -1000, -1000],
    [0, 1, -np.inf, 1],
]
FACTORS = [
    [2, 0.5, 3, -1],
    [2, 0, 3, 4],
    [0, 2, 0, 3],
    [3, 0, 0, 0],
    [0, 0, 0, 0],
    [2, 2**-12, 3, 1],
]
POINTS = [[1, 2, 3, -4], [0, 1, -2, 0.5], [4096, -8192, 0.25, 8192]]

# Of a row of four, to four elements.
ROW_WISE = [
    ("softmax(x)[i, j]", softmax, SCORES),
    ("log_softmax(x)[i, j]", lambda x: [each - logsumexp(x) for each in x], SCORES[:4]),
    ("logsumexp(x)[i]", lambda x: [logsumexp(x)] * 4, SCORES),
    ("layer_norm(x, 1, 0, 0.5)[i, j]", lambda x: normalised([e - sum(x) / 4 for e in x], 0.5), FACTORS),
    ("rms_norm(x, 1, 0.5)[i, j]", lambda x: normalised(x, 0.5), FACTORS),
    ("cumprod[j](x[i, j])", lambda x: [mp.fprod(x[: j + 1]) for j in range(4)], FACTORS),
    ("prod[k](x[i, k])", lambda x: [mp.fprod(x)] * 4, FACTORS),
    ("cumsum[j](x[i, j]) ** 3", lambda x: [sum(x[: j + 1]) ** 3 for j in range(4)], FACTORS),
    ("cummax[j](x[i, j]) ** 3", lambda x: [max(x[: j + 1]) ** 3 for j in range(4)], POINTS[:2]),
    ("atan2(x[i, j], x[i, 3 - j])", lambda x: [mp.atan2(x[j], x[3 - j]) for j in range(4)], POINTS),
]
WEIGHTS = [1, -0.5, 2, 0.25]
DIRECTION = [0.5, 1, -0.25, -1]


@pytest.fixture(params=["tcc", "sim"])
def derive(request):
    """The reference computes in f64, so only the simulator shows what overflows in f32."""
    command = request.getfixturevalue(request.param)

    def run(kind, functions, inputs):
        """Each function gives the derivatives by its input. One program has them all, to be compiled once."""
        lines = []
        for k, (body, x) in enumerate(zip(functions, inputs, strict=True)):
            lines.append(f"def slopes{k}(x) {{ {body}; return d1, d2, d3 }}")
            lines.append(f"input x{k}: f64{list(x.shape)}; d1, d2, d3 = slopes{k}({kind}(x{k}))")
            lines += [f"output d{order}_{k} = f64({kind}(d{order}))" for order in ORDERS]
        np.savez("in.npz", **{f"x{k}": x for k, x in enumerate(inputs)})
        command.run("\n".join(lines), "-i", "in.npz", "-o", "out.npz")
        with np.load("out.npz") as results:
            return [np.array([results[f"d{order}_{k}"] for order in ORDERS]) for k in range(len(inputs))]

    return run


def held_by(kind, values):
    return np.array(values).astype(TYPES[kind][0]).astype(np.float64)


@functools.cache
def exact_slopes(function, x):
    with mp.workdps(DIGITS):
        return [float(mp.diff(function, mp.mpf(x), order)) for order in ORDERS]


@functools.cache
def exact_gradients(function, row):
    """Of the weighted sum, and then of each gradient's component along DIRECTION."""

    def moved(place, step, along):
        x = [mp.mpf(each) + along * DIRECTION[j] + step * (j == place) for j, each in enumerate(row)]
        return mp.fdot(function(x), WEIGHTS)

    with mp.workdps(40):
        return [
            [float(mp.diff(functools.partial(moved, j), (0, 0), (1, order - 1))) for j in range(4)]
            for order in ORDERS
        ]


def mistakes(text, x, ours, exact, allowed):
    return [
        f"{text}: derivative {at[0] + 1} at {x[at[1]]} is {ours[at]}, not {exact[at]}"
        for at in map(tuple, np.argwhere(~(abs(ours - exact) <= allowed)))
    ]


@pytest.mark.parametrize("kind", TYPES)
def test_element_wise_derivatives_are_exact(derive, kind):
    _, tolerance, tiny = TYPES[kind]
    steps = "; ".join(f"d{order} = grad(sum[i](d{order - 1}[i]), x)" for order in ORDERS)
    inputs = [held_by(kind, points) for _, _, points, _ in ELEMENT_WISE]
    results, wrong = derive(kind, [f"d0 = {text}; {steps}" for text, *_ in ELEMENT_WISE], inputs), []
    for (text, function, _, relative), x, ours in zip(ELEMENT_WISE, inputs, results, strict=True):
        exact = np.array([exact_slopes(function, each) for each in x]).T
        floor = np.where(relative & (abs(x) > 4), tiny, tolerance)
        wrong += mistakes(text, x, ours, exact, tolerance * abs(exact) + floor)
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("kind", TYPES)
def test_derivatives_of_rows_are_exact(derive, kind):
    _, tolerance, _ = TYPES[kind]
    steps = "; ".join(
        f"d{order} = grad(sum[i, j](d{order - 1}[i, j] * {DIRECTION if order > 1 else WEIGHTS}[j]), x)"
        for order in ORDERS
    )
    inputs = [held_by(kind, rows) for _, _, rows in ROW_WISE]
    results, wrong = derive(kind, [f"d0[i, j < 4] = {text}; {steps}" for text, *_ in ROW_WISE], inputs), []
    for (text, function, _), x, ours in zip(ROW_WISE, inputs, results, strict=True):
        exact = np.array([exact_gradients(function, tuple(row)) for row in x]).transpose(1, 0, 2)
        wrong += mistakes(text, x, ours, exact, tolerance * (1 + abs(exact).max(axis=2, keepdims=True)))
    assert not wrong, "\n".join(wrong)
