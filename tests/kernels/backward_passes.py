"""Adds a backward pass to the text of any program."""

import re

FLOATS = ("f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2")


def float_inputs(text):
    declarations = re.findall(r"\b(?:input|weights) ([\w, ]+): (\w+)", text)
    return [name for names, kind in declarations if kind in FLOATS for name in names.split(", ")]


def with_gradients(text, outputs):
    """`outputs` has each one's name, type and shape. The gradient of `x` is `d_x`, as input or as output."""
    lines, terms = [text], []
    for name, kind, shape in outputs:
        if kind in FLOATS:
            lines.append(f"input d_{name}: {kind}{list(shape) or ''}")
            terms.append(f"sum[...]({name}[...] * d_{name}[...])" if shape else f"{name} * d_{name}")
    lines.append(f"objective = {' + '.join(terms)}")
    return "\n".join(lines + [f"output d_{name} = grad(objective, {name})" for name in float_inputs(text)])


def with_attention_gradients(text, wanted=None):
    """For a program whose result is `y`, or else `o`. Its gradient is random, and of the operands' type."""
    result = "y" if re.search(r"\boutput y\b", text) else "o"
    kind = "T" if "type T" in text else re.search(r"\bb?f16\b", text)[0]
    used = [
        name
        for name in float_inputs(text.replace(": T", ": f16"))
        if len(re.findall(rf"\b{name}\b", text)) > 1
    ]
    lines = [text, f"objective = sum[...]({result}[...] * {kind}(normal({result}, 7))[...])"]
    return "\n".join(lines + [f"output d_{name} = grad(objective, {name})" for name in wanted or used])
