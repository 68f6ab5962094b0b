"""Seeded random loops and scans, and their gradients.

Each has a twin that is short enough to be unrolled, and the program requires that the two agree. That judges
the front end and `grad`, which the reference shares with the kernels. The steps are smooth and damped.
"""

import random
import re

HEAD = """input x: E[T, B, D]; input u: E[B, D]; input w: E[D, D]; input gain: E
input raw: u8[T]; input n: u8
def agree(a, b) = total(not (abs(a - b) <= 2e-3 * (1 + abs(b)))) == 0
def weigh(y) = total(sin(f64(y) + 1))"""

# The steps redefine matrices P and Q, a vector V, a scalar S, an integer K, and Y with a slice per round.
FIRST = "P = u; Q = cos(u); V[b < B] = u[b, 0]; S = gain; K = i32(1); Y = 0.5 * x"
STEPS = (
    "P = 0.5 * P + x[t]",
    "P = tanh(P * Q + u)",
    "Q = sin(Q) * gain * 0.5 + P * 0.25",
    "NEW = P; P = 0.5 * Q; Q = NEW",
    "P = tanh(P @ w / D + x[t])",
    "Q = tanh(0.3 * Q + x[t] @ w / D)",
    "P[b, d] = 0.3 * ((P[b, d - 1] ?? 0) + (P[b, d + 1] ?? Q[b, d]))",
    "P[b, d] = 0.5 * cumsum[d](P[b, d]) / D + u[b, d]",
    "P = softmax(P + Q)",
    "V[b] = 0.5 * V[b] + mean[d](P[b, d] * x[t, b, d])",
    "Q[b, d] = 0.5 * Q[b, d] + 0.2 * V[b]",
    "S = 0.5 * S + mean[b, d](P[b, d])",
    "P = P * 0.5 + 0.1 * sin(S + t)",
    "K = (K * 7 + raw[t] + t) % 11",
    "Q = 0.5 * Q + x[K % T]",
    "Y[t, b, d] := P[b, d]",
    "Y[t, b, d] := 0.5 * Y[t, b, d] + 0.25 * (Y[t - 1, b, d] ?? Q[b, d])",
    "Y[T - 1 - t, b, d] += 0.5 * (Y[T - t, b, d] ?? 0) * sin(Y[T - 2 - t, b, d] ?? 1)",
    "Y[t, b, d] := sin(Y[t - 1, b, D - 1 - d] ?? 0) + Y[t, b, d]; P = 0.5 * (P + Y[t])",
    "Y[raw[t] % T, b, d] += 0.1 * sin(P[b, d])",
    "P[t % B, d] := 0.5 * P[0, d] + u[0, d]",
    "if raw[t] % 3 == 0 { P = tanh(P @ w / D) } else { Q = 0.5 * Q }",
    "if t % 2 == 1 { Q[0, d] := P[0, d] }",
    "Q = u * 0.5",
    "INNER { P = 0.5 * P + 0.25 * sin(Q + s) }",
    "INNER { P = tanh(P @ w / D); S = 0.5 * S + 0.1 }",
    'require(K >= 0, "it is never negative")',
)
INNER_COUNTS = ("raw[t] % 3", "t % 3", "2")

# A header, and the condition under which a round of the twin counts.
COUNTS = (
    ("n % (T + 1)", "t < n % (T + 1)"),
    ("T while true", "true"),
    ("ROUNDS", "true"),
    ("ROUNDS", "true"),
    ("T while raw[t] % 5 != 0", "raw[t] % 5 != 0"),
    ("n % (T + 1) while K % 4 != 3", "t < n % (T + 1) and K % 4 != 3"),
)

# Definitions of H and G, in which `-` after `t` is the direction. LEFT is the subscripts on the left.
RECURRENCES = (
    ("H = 0.8 * (H[t - 1] ?? 0) + x[t, b, d]",),
    ("H = tanh(x[t, b, d]) * (H[t - 1] ?? u[b, d]) + gain",),
    ("H = where(raw[t] % 7 == 0, u[b, d], x[t, b, d] - (H[t - 1] ?? 1) / 2)",),
    ("H = x[t, b, d] + 0.5 * (H[t - 1] ?? 0) - 0.2 * (H[t - 2] ?? 0)",),
    ("H = x[t, b, d] + 0.5 * (H[t - 9] ?? 0) + 0.25 * (H[t - 1] ?? 0)",),
    ("H = sin(H[t - 1] ?? 0) * 0.5 + x[t, b, d]",),
    ("H = tanh(x[t, b, d] + sum[k]((H[t - 1, k] ?? u[b, k]) * w[k, d]) / D)",),
    ("H = tanh(sum[k](x[t, b, k] * w[k, d]) / D + 0.5 * (H[t - 1] ?? 0))",),
    ("H = x[t, b, d] + 0.5 * (G[t - 1] ?? 0)", "G = sin(H[t]) + 0.3 * (G[t - 1] ?? u[b, d])"),
)
LAYOUTS = ("{t}, b, {d}", "b, {t}, {d}", "b, {d}, {t}")
ENDINGS = (
    "Z = H",
    "Z[LEFT] = sin(H[LEFT]) * u[b, d]",
    "Z[ROW] = sum[LAST](H[LEFT] * x[t, b, d])",
    "Z[ROW] = max[LAST](H[LEFT])",
    "Z[b, d] = H[FINAL]",
    "Z[b, d] = mean[t](H[LEFT])",
    "Z[b, d] = max[t](H[LEFT]) + sum[t](exp(cumsum[t](0.1 * x[t, b, d])))",
)


def renamed(text, names, suffix):
    return re.sub(rf"\b({names})\b", rf"\g<1>{suffix}", text)


def for_loop(chance):
    """Its lines, and the names that it leaves."""
    steps = chance.choices(STEPS, k=chance.randint(1, 4))
    header, holds = chance.choice(COUNTS)
    inner = chance.choice(INNER_COUNTS)
    body = "\n".join(steps)
    rolled = body.replace("INNER", f"for s < {inner} while true")
    unrolled = re.sub(r"INNER (.*)", rf"for s < 2 {{ if s < {inner} \1 }}", body)
    guarded = f"goes = goes and {holds}\nif goes {{\n{unrolled}\n}}"
    twin = f"{FIRST}; NEW = u; goes = true\nfor t < T {{\n{guarded}\n}}"
    names = "P|Q|V|S|K|Y|NEW"
    lines = [renamed(f"{FIRST}\nfor t < {header} {{\n{rolled}\n}}", names, "1"), renamed(twin, names, "2")]
    used = [name for name in "PQVSY" if re.search(rf"\b{name}\b", body)] or ["P"]
    return [*lines, 'require(K1 == K2, "the integers differ")'], chance.sample(used, min(len(used), 2))


def scan(chance):
    layout, sign = chance.choice(LAYOUTS), chance.choice("--+")
    left = layout.format(t="t", d="d")

    def subscripts(read):
        return f"{read[1]}[{layout.format(t=read[2].replace('-', sign), d=read[3] or 'd')}]"

    definitions = [
        re.sub(r"([GH])\[(t[^,\]]*)(?:, (k))?\]", subscripts, line).replace(" =", f"[{left}] =", 1)
        for line in chance.choice(RECURRENCES)
    ]
    extents = layout.format(t="t < T", d="d < D").replace("b", "b < B")
    updates = "\n".join(line.replace(" =", " :=", 1) for line in definitions)
    time = "round" if sign == "-" else "T - 1 - round"
    updates = re.sub(r"(?<![a-z])t(?![a-z])", f"({time})", updates)
    twin = f"H[{extents}] = E(0); G = H\nfor round < T {{\n{updates}\n}}"
    last = "b" if left.endswith("t") else "d"
    ending = chance.choice(ENDINGS).replace("ROW", ", ".join(i for i in left.split(", ") if i != last))
    ending = (
        ending.replace("LEFT", left).replace("LAST", last).replace("FINAL", layout.format(t="T - 1", d="d"))
    )
    block = "\n".join(definitions)
    return [
        renamed(f"scan t {{\n{block}\n}}\n{ending}", "H|G|Z", "1"),
        renamed(f"{twin}\n{ending}", "H|G|Z", "2"),
    ], ["Z"]


def random_loop(seed):
    """The program and its sizes."""
    chance = random.Random(seed)
    is_scan = chance.random() < 0.5
    rounds = chance.choice((1, 3, 12, 35) if is_scan else (1, 2, 5))
    lines, results = (scan if is_scan else for_loop)(chance)
    rows, columns = chance.choice((1, 3, 16)), chance.choice((1, 5, 16, 48))
    sizes = f"size T = {rounds}, ROUNDS <= T, B = {rows}, D = {columns}"
    head = [sizes, f"type E = {chance.choice(('f32', 'f32', 'f64'))}", HEAD]
    lines += [f'require(agree({name}1, {name}2), "{name} differs"); output {name}1' for name in results]
    lines += [f"loss{k} = {' + '.join(f'weigh({name}{k})' for name in results)}" for k in (1, 2)]
    for name in chance.sample(("x", "u", "w", "gain"), chance.choice((0, 1, 2, 4))):
        lines.append(f"output d{name} = grad(loss1, {name})")
        lines.append(f'require(agree(d{name}, grad(loss2, {name})), "the gradients by {name} differ")')
    return "\n".join(head + lines), ""


def long_loop_with_gradient(seed):
    """The same with more rounds and no twin, so that a memory limit cuts it. None if it has no gradient."""
    text = re.sub(r'require\((agree|K1 ==).*?differs?"\);? ?', "", random_loop(seed)[0])
    return re.sub(r"size T = \d+", "size T = 37", text) if "grad(" in text else None
