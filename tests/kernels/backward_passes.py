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
