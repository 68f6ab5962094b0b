"""Element-wise operators, conversions, and tensors that are made from nothing."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .operation import Operation, rule
from .values import Spec, Unsupported, Value, affine, bare, constant, literal, type_name, wide

_Operand = tuple[Any, torch.dtype]  # a tensor or a number, and the type that it is taken as


def combine(op: Operation, form: str, operands: Sequence[_Operand], spec: Spec | None = None) -> Value:
    """Fills in a form such as "{0} + {1}": with whole tensors, if their dimensions lie in one order."""
    spec = spec or op.result
    tensors = [x for x, _ in operands if isinstance(x, Value) and x.rank]
    order = next((x.order for x in tensors if x.shape == spec.shape), spec.row_major)

    def filled(read: Callable[[Value, torch.dtype], str]) -> str:
        texts = (read(x, dtype) if isinstance(x, Value) else literal(x, dtype) for x, dtype in operands)
        return form.format(*texts)

    if all(x.order == (x.row_major if order == spec.row_major else order) for x in tensors):
        return op.assign(filled(lambda x, dtype: x.converted(x.name, dtype)), spec, order)
    return op.define(lambda at: filled(lambda x, dtype: x.broadcast_at(at, dtype)), spec, order)


def arithmetic(op: Operation, form: str, *operands: Any) -> Value:
    """In the result's type. The language would widen a small integer, and leave mere numbers weak."""
    dtype = op.result.dtype
    is_widened = not dtype.is_floating_point and dtype.itemsize < 4 and not set(form) & set("&|^~")
    if is_widened or not any(isinstance(x, Value) for x in operands):
        form = f"{type_name(dtype)}({form})"
    return combine(op, form, [(x, dtype) for x in operands])


def _register_arithmetic(name: str, form: str) -> None:
    count = sum(f"{{{k}}}" in form for k in range(3))
    rule(name)(lambda op, *operands: arithmetic(op, form, *operands[:count]))


_SAME_NAME = """abs acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 lgamma log log10 log1p
    log2 rsqrt sin sinh sqrt tan tanh relu sigmoid silu hardsigmoid hardswish"""
_FORMS = {
    **{f"{name}.default": f"{name}({{0}})" for name in _SAME_NAME.split()},
    **{
        f"{name}.default": f"{name}({{0}}, {{1}})"
        for name in ("atan2", "hypot", "fmax", "fmin", "leaky_relu")
    },
    **{
        f"{name}.{kind}": f"{name}({{0}}, {{1}})"
        for name in ("fmod", "copysign")
        for kind in ("Tensor", "Scalar")
    },
    **dict.fromkeys(("mul.Tensor", "mul.Scalar"), "{0} * {1}"),
    **dict.fromkeys(("div.Tensor", "div.Scalar"), "{0} / {1}"),
    "neg.default": "-{0}",
    "reciprocal.default": "1 / {0}",
    "sign.default": "where({0} == {0}, sign({0}), 0)",
    "maximum.default": "max({0}, {1})",
    "minimum.default": "min({0}, {1})",
    "hardtanh.default": "clamp({0}, {1}, {2})",
    "remainder": "{0} % {1}",
    "floor_divide": "{0} // {1}",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "bitwise_not": "~{0}",
    "bitwise_left_shift": "{0} << {1}",
    "bitwise_right_shift": "{0} >> {1}",
    "__lshift__": "{0} << {1}",
    "__rshift__": "{0} >> {1}",
}
for _name, _form in _FORMS.items():
    _register_arithmetic(_name, _form)


@rule("add.Tensor", "add.Scalar", "sub.Tensor", "sub.Scalar")
def _add(op: Operation, a: Any, b: Any, alpha: Any) -> Value:
    sign = "+" if op.kind == "add" else "-"
    if alpha == 1:
        return arithmetic(op, f"{{0}} {sign} {{1}}", a, b)
    return arithmetic(op, f"{{0}} {sign} {{2}} * {{1}}", a, b, alpha)


@rule("div.Tensor_mode", "div.Scalar_mode")
def _divide(op: Operation, a: Any, b: Any, mode: str | None) -> Value:
    truncated = "trunc({0} / {1})" if op.result.dtype.is_floating_point else "truncated_quotient({0}, {1})"
    return arithmetic(op, {None: "{0} / {1}", "floor": "{0} // {1}", "trunc": truncated}[mode], a, b)


@rule("pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar")
def _power(op: Operation, base: Any, exponent: Any) -> Value:
    if not isinstance(exponent, (int, float)):
        return arithmetic(op, "{0} ** {1}", base, exponent)
    if exponent in (0.5, -0.5):
        return arithmetic(op, "sqrt({0})" if exponent > 0 else "rsqrt({0})", base)
    is_small_and_whole = abs(exponent) < 64 and exponent == int(exponent)
    return arithmetic(op, f"{{0}} ** {int(exponent) if is_small_and_whole else exponent}", base)


@rule("floor.default", "ceil.default", "trunc.default", "round.default")
def _round(op: Operation, x: Value) -> Value:
    return arithmetic(op, f"{op.kind}({{0}})", x) if x.dtype.is_floating_point else x


@rule("gelu")
def _gelu(op: Operation, x: Value, approximation: str) -> Value:
    return arithmetic(op, "gelu_tanh({0})" if approximation == "tanh" else "gelu({0})", x)


@rule("digamma.default")
def _digamma(op: Operation, x: Value) -> Value:
    x = converted(op, x, op.result.dtype)
    point = op.assign(f"stop_grad({x.name})", x, x.order, "operand")
    return op.assign(f"grad(total(lgamma({point.name})), {point.name})", order=x.order)


@rule("clamp")
def _clamp(op: Operation, x: Value, low: Any, high: Any) -> Value:
    if low is None or high is None:
        return arithmetic(op, *(("min({0}, {1})", x, high) if low is None else ("max({0}, {1})", x, low)))
    return arithmetic(op, "clamp({0}, {1}, {2})", x, low, high)


# ---- Conditions

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_CONNECTIVES = {"logical_and": "and", "logical_or": "or", "logical_xor": "!="}


def _stand_in(x: Any) -> Any:
    """Something that PyTorch promotes in the same way."""
    if isinstance(x, Value):
        return torch.empty([1] * min(x.rank, 1), dtype=x.dtype, device="meta")
    return x if isinstance(x, (int, float)) else 0


@rule(*(f"{name}.{kind}" for name in _COMPARISONS for kind in ("Tensor", "Scalar")))
def _compare(op: Operation, a: Value, b: Any) -> Value:
    dtype = torch.result_type(_stand_in(a), _stand_in(b))
    second = "{1}" if isinstance(b, Value) or wide(dtype) == dtype or b == 0 else f"{type_name(dtype)}({{1}})"
    return combine(op, f"{{0}} {_COMPARISONS[op.kind]} {second}", [(a, dtype), (b, dtype)])


@rule(*_CONNECTIVES)
def _connect(op: Operation, a: Value, b: Value) -> Value:
    return combine(op, f"{{0}} {_CONNECTIVES[op.kind]} {{1}}", [(a, torch.bool), (b, torch.bool)])


@rule("logical_not")
def _not(op: Operation, x: Value) -> Value:
    return combine(op, "not {0}", [(x, torch.bool)])


@rule("isnan.default", "isinf.default", "signbit.default")
def _test(op: Operation, x: Value) -> Value:
    return combine(op, f"{op.kind}({{0}})", [(x, x.dtype if x.dtype.is_floating_point else torch.float32)])


@rule("where.self")
def _where(op: Operation, condition: Value, a: Value, b: Value) -> Value:
    dtype = op.result.dtype
    return combine(op, "where({0}, {1}, {2})", [(condition, torch.bool), (a, dtype), (b, dtype)])


# ---- Conversions


def converted(op: Operation, x: Value, dtype: torch.dtype) -> Value:
    """PyTorch's floats wrap on their way to a small integer, where the language's saturate."""
    if x.dtype == dtype:
        return x
    wraps = x.dtype.is_floating_point and dtype in (torch.int8, torch.uint8, torch.int16)
    text = f"{type_name(dtype)}({f'i64({x.name})' if wraps else x.name})"
    return op.assign(text, Spec(dtype, x.shape), x.order, type_name(dtype))


@rule("_to_copy", "prims::convert_element_type")
def _convert(op: Operation, x: Value, *_: Any) -> Value:
    return converted(op, x, op.result.dtype)


@rule("view.dtype")
def _view_bits(op: Operation, x: Value, dtype: torch.dtype) -> Value:
    if dtype.itemsize != x.dtype.itemsize:
        raise Unsupported("the types differ in width")
    return op.assign(f"bitcast({x.name}, {type_name(dtype)}(0))", order=x.order)


# ---- New tensors


def filled(op: Operation, number: Any, spec: Spec | None = None, role: str = "") -> Value:
    spec = spec or op.result
    dtype = spec.dtype
    return op.define(lambda _: constant(number, dtype), spec, role=role)


@rule("full.default", "full_like", "fill.Scalar")
def _full(op: Operation, _shape: Any, number: Any, *_: Any) -> Value:
    return filled(op, number)


@rule("scalar_tensor")
def _scalar(op: Operation, number: Any, *_: Any) -> Value:
    return filled(op, number)


@rule("empty.memory_format", "empty_strided", "new_empty_strided", "empty_permuted", "_efficientzerotensor")
def _empty(op: Operation, *_: Any) -> Value:
    return filled(op, 0)


@rule("arange.start_step")
def _arange(op: Operation, start: Any, _end: Any, step: Any, *_: Any) -> Value:
    name = type_name(op.result.dtype)
    if not isinstance(start, float) and not isinstance(step, float):
        return op.define(lambda at: f"{name}({affine((step, at[0]), offset=start)})")
    number = torch.float64 if op.result.dtype.is_floating_point else op.result.dtype
    first, stride = bare(literal(start, number)), literal(step, number)
    return op.define(lambda at: f"{name}({first} + {stride} * f64({at[0]}))")


@rule("prims::iota")
def _iota(op: Operation, _length: Any, start: Any, step: Any, *_: Any) -> Any:
    return _arange(op, start, None, step)


# ---- Random numbers


def _drawn(op: Operation, distribution: str, like: Spec) -> Value:
    shaped = filled(op, 0, Spec(torch.float32, like.shape or (1,)), "shape")
    drawn = op.assign(f"{distribution}({shaped.name}, {op.draw_seed()})", shaped, role=distribution)
    return op.reshaped(drawn, like.shape)


@rule("randn.default", "randn_like.default")
def _normal(op: Operation, *_: Any) -> Value:
    return converted(op, _drawn(op, "normal", op.result), op.result.dtype)


@rule("rand.default", "rand_like.default")
def _uniform(op: Operation, *_: Any) -> Value:
    below_one = 1 - torch.finfo(op.result.dtype).eps / 2  # rounding must not reach 1
    form = f"{type_name(op.result.dtype)}(min({{0}}, {below_one}))"
    return combine(op, form, [(_drawn(op, "uniform", op.result), torch.float32)])


@rule("bernoulli.p")
def _bernoulli(op: Operation, _like: Value, chance: float, generator: Any) -> Value:
    if generator is not None:
        raise Unsupported("it has a generator of its own")
    form = f"{type_name(op.result.dtype)}({{0}} < {chance})"
    return combine(op, form, [(_drawn(op, "uniform", op.result), torch.float32)])


@rule("native_dropout")
def _dropout(op: Operation, x: Value, rate: float, is_training: bool | None) -> list[Value]:
    if is_training is False:
        return [x, filled(op, True, op.results[1])]
    kept = combine(op, f"{{0}} >= {rate}", [(_drawn(op, "uniform", x), torch.float32)], op.results[1])
    scale = 1 / (1 - rate) if rate < 1 else 0.0
    return [combine(op, f"where({{0}}, {{1}} * {scale}, 0)", [(kept, torch.bool), (x, x.dtype)]), kept]
