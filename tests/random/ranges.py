"""Seeded random reductions and updates over ranges, and their gradients.

Each is also spelled with `where` over a whole index, and the program requires that the two agree. That judges
the front end and `grad`, which the reference shares with the kernels. The data are small whole numbers.
"""

import random

HEAD = """input raw: u8[N]; input ids: u8[K]; input data: u8[K]; input table: u8[7, D]
def agree(a, b) = total(not (abs(a - b) <= 1e-3 * (1 + abs(b)) or a == b or isnan(a) and isnan(b))) == 0
ptr[i < N + 1] = i32(cumsum[i](where(i == 2, K // 2, (raw[i - 1] ?? 0) % (K // (2 * N) + 1))))
n = i64(raw) * 37 % K; col = ids % 7
v = E(data % 5) - 2; x = E(table % 3); w[i < N] = E(i % 3 + 1); a[i < N, k] = E((data[k] + i) % 4)"""

# Within 0 to K, for a row `i`. Some overlap, and some are empty or backwards.
BOUNDS = (
    *(("ptr[i]", "ptr[i + 1]"),) * 4,
    *(("n[i]", "n[N - 1 - i]"), ("", "n[i]"), ("", "n[0]"), ("n[i]", "K"), ("n[i] // 2", "n[i] // 2 + 3")),
    *(("", "min(i + 1, K)"), ("max(i - 4, 0)", "min(i, K)"), ("i * K // N", "(i + 1) * K // N")),
    *(("max(i, 2) - 2", "min(i + 2, K - 1) + 1"), ("max(9 * i - 20, 0)", "min(9 * i + 20, K)")),
    *(("3", "K - 2"), ("u8(raw[i] % 9)", "u64(n[i])")),
)
TERMS = (
    *("v[k]", "v[k] * x[col[k], 0]", "v[k] * x[col[k], d]", "a[i, k]", "a[i, k] * x[k % 7, d]"),
    *(
        "v[K - 1 - k] + w[i]",
        "(v[k + 1] ?? 0) * w[i]",
        "where(k % 3 == 0, v[k], x[i % 7, d])",
        "w[i] * (k % 4)",
    ),
    *("v[k] * sum[c](x[col[k], c] * x[i % 7, c])", "sum[c < col[k]](x[c, d]) - v[k]"),
    "v[k] - sum[c < n[i] % 7](x[c, d])",
)
IDENTITIES = {
    "sum": "0",
    "mean": "0",
    "prod": "1",
    "max": "-inf",
    "min": "inf",
    "argmax": "-inf",
    "any": "false",
}
UPDATES = ("[col[k], d] +=", "[col[k], d] max=", "[col[k], d] min=", "[(k + i) % 7, d] -=")


def reductions(kind, bound, holds, term):
    term = {"prod": f"where(k % 61 == 0, {term}, 1)", "any": f"{term} > 1"}.get(kind, term)
    ranged = f"{kind}[{bound}]({term})"
    masked = f"{'sum' if kind == 'mean' else kind}[k < K](where({holds}, {term}, {IDENTITIES[kind]}))"
    if kind == "mean":
        masked += f" / sum[k < K]({holds})"
    if kind == "argmax":
        ranged, masked = (f"where(any[k < K]({holds}), {text}, -1)" for text in (ranged, masked))
    return [f"{name}[i < N, d < D] = E({text})" for name, text in (("y", ranged), ("z", masked))]


def updates(update, bound, holds, term):
    """An update binds its indices on the left, so they stand in subscripts there."""
    first, rest = update[1:].split(",")
    zero = "origin[k < K] = 0; start = E(zeros(7, D)); y = start; z = start; none[i < N] = i32(0)"
    place = f"{first} + none[i < N] + origin[{{}}],{rest.replace('d', 'd < D', 1)} {term}"
    return [zero, f"y[{place.format(bound)}", f"z[{place.format('k < K')} if {holds}"]


def random_range(seed):
    """The program and its sizes."""
    chance = random.Random(seed)
    first, end = chance.choice(BOUNDS)
    bound = f"{first} <= k < {end}" if first else f"k < {end}"
    holds = f"({first or 0} <= k and k < {end})"
    term, kind = chance.choice(TERMS), chance.choice((*IDENTITIES, "sum", "sum", "update", "update"))
    rows, length = chance.choice((3, 9, 70)), chance.choice((20, 150, 700, 2500))
    lines = [
        f"size N = {rows}, K {chance.choice(('=', '=', '<='))} {length}, D = {chance.choice((1, 3, 8))}",
        f"type E = {chance.choice(('f32', 'f32', 'f64'))}",
        HEAD,
        *(
            updates(chance.choice(UPDATES), bound, holds, term)
            if kind == "update"
            else reductions(kind, bound, holds, term)
        ),
        'require(agree(y, z), "the values differ"); output y',
    ]
    if kind not in ("argmax", "any"):
        lines.append("def loss(t) = sum[i, d](where(abs(t[i, d]) < inf, t[i, d] * (1 + (i + d) % 2), 0))")
        for name in (name for name in "vxwa" if f"{name}[" in term):
            lines.append(f"output d{name} = grad(loss(y), {name})")
            lines.append(f'require(agree(d{name}, grad(loss(z), {name})), "the gradients by {name} differ")')
    return "\n".join(lines), ""
