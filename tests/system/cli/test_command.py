"""Options, inputs and reports of the command."""

import math
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.paths import TOP

DOUBLE = "size N = 4\ninput values: f32[N]\noutput doubled = 2 * values"
SOFTMAX = "input x: f32[6, 300]\noutput y = softmax(x)"
COUNTER = "input step: i32 = 2\nstate count: i32\ncount = count + step\noutput twice = 2 * count"


def results(tcc, source, *arguments):
    tcc.run(source, *arguments, "-o", "out.npz")
    return dict(np.load("out.npz"))


# ---- Calls


def test_help_and_manual_name_the_same_options(tcc):
    in_help = set(re.findall(r"(?m)^  (-[-\w]+)", tcc.run(None, "--help").stdout))
    in_manual = set(re.findall(r"(?m)^\| `(-[-\w]+)", (TOP / "docs/command.md").read_text()))
    assert "--check" in in_help and in_help == in_manual
    assert re.fullmatch(r"tcc \d+\.\d+\.\d+\n", tcc.run(None, "--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--chekc", "did you mean `--check`"),
        ("-bench", "did you mean `--bench`"),
        ("--tune ful", "did you mean `full`"),
        ("--emit sass", "`ir`, `plan`"),
        ("--steps", "needs a value"),
        ("--steps 0", "from 1 up"),
        ("--seed -1", "from 0 up"),
        ("--memory 8gigs", "such as 8GB"),
        ("--memory 0", "such as 8GB"),
        ("--memory -1GB", "such as 8GB"),
        ("--memory 1.2.3MB", "such as 8GB"),
        ("--memory 99999999TB", "too large"),
        ("--json=yes", "takes no value"),
        ("--device tpu", "tpu"),
        ("--emit cuda --arch sm_70", "too old"),
        ("--emit cuda --json", "only the plan"),
        ("other.tx", "two programs"),
        ("-D N", "NAME=VALUE"),
        ("-D M=3", "`M`"),
        ("-i value=[1]", "did you mean `values`"),
        ("-i values.npy", "-i NAME=values.npy"),
        ("-i N=3", "-D sets sizes"),
        ("-i values=[1,2", "at its end"),
        ("-i values=0,5", "at `,5`"),
        ("-o double=y.npy", "did you mean `doubled`"),
        ("-o y.xlsx", ".npy, .npz or .safetensors"),
        ("-o y.npz -o ./y.npz", "twice"),
    ],
)
def test_wrong_calls(tcc, arguments, words):
    assert words in tcc.error(2, DOUBLE, *arguments.split())


def test_missing_program(tcc):
    assert "no program" in tcc.error(2, None)
    assert "absent.tx" in tcc.error(2, None, "absent.tx")


def test_program_from_standard_input_and_joined_values(tcc):
    report = tcc.json(None, "-", "-DN=2", "-ivalues=[1,2]", "--steps=2", input=DOUBLE)
    assert report["outputs"][0]["first_values"] == [2, 4]
    assert "<stdin>:1:" in tcc.error(1, None, "-", input="output y = (")


def test_results_share_a_file_and_states_are_carried(tcc):
    tcc.run(COUNTER, "--steps", 3, "-o", "count=both.npz", "-o", "twice=both.npz")
    assert dict(np.load("both.npz")) == {"count": 6, "twice": 12}
    assert "-o twice=both.npy" in tcc.error(2, COUNTER, "-o", "both.npy")


# ---- Faults


def test_syntax_error(tcc):
    lines = tcc.error(1, "input x: f32[4]\noutput y = x + * 2", "-o", "y.npy").splitlines()
    assert lines[0].startswith("program.tx:2:16: error: ")
    assert lines[1][lines[2].index("^")] == "*"


def test_shape_mismatch(tcc):
    np.save("x.npy", np.zeros((2, 5), np.float32))
    message = tcc.error(1, "input x: f32[2, 3]\noutput y = x", "-i", "x=x.npy", "-o", "y.npy")
    assert "`x`" in message and "5" in message


@pytest.mark.parametrize("command", ["tcc", "sim"])
def test_bad_index(request, command):
    source = "input table: f32[4]\ninput at: i32[2]\noutput y[i] = table[at[i]]"
    message = request.getfixturevalue(command).error(1, source, "-i", "at=[1,7]", "-o", "y.npy")
    assert re.search(r"program.tx:3:\d+: error: .*`table`", message)


def test_missing_driver(sim):
    broken = {"TX_SIM_FAIL": "tx_load_driver"}
    assert "driver" in sim.error(3, DOUBLE, "-o", "y.npy", env=broken)
    done = sim.run(DOUBLE, "-i", "values=[1]", "--device", "auto", env=broken)
    assert len(done.stderr.splitlines()) == 1 and "CPU" in done.stderr and "[2.]" in done.stdout
    assert re.search(r"driver +missing", sim.run(None, "--doctor", env=broken).stdout)
    assert re.search(r"GPU +ok +cuda:0.*sm_90", sim.run(None, "--doctor").stdout)


def test_too_little_gpu_memory(sim):
    assert "memory" in sim.error(
        3, DOUBLE, "-D", "N=2000000", "-o", "y.npy", env={"TX_SIM_MEMORY": "4000000"}
    )


def test_too_little_host_memory(tcc):
    assert "-D" in tcc.error(1, DOUBLE, "-D", f"N={2**44}")


def test_full_standard_output(tcc):
    with open("/dev/full", "w") as full:
        done = subprocess.run(tcc.argv(DOUBLE), stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "cannot write to standard output" in done.stderr


# ---- Inputs


@pytest.mark.parametrize(
    ("declared", "literal", "expected"),
    [
        ("f32[N]", "[nan, -inf, +1e3, .5, true,]", [math.nan, -math.inf, 1000, 0.5, 1]),
        (
            "i64[N]",
            "[9007199254740993, -9223372036854775808, 0x10, 1_000, 2e3]",
            [2**53 + 1, -(2**63), 16, 1000, 2000],
        ),
        ("u64", "18446744073709551615", 2**64 - 1),
        ("f32", "1.00000005960464477539062501", 1 + 2**-23),
        ("bool[N]", "[true, False, 1]", [True, False, True]),
        ("i8[M, N]", " [ [] , [] ] ", [[], []]),
    ],
)
def test_literals(tcc, declared, literal, expected):
    y = results(tcc, f"input x: {declared}\noutput y = x", "-i", f"x={literal}")["y"]
    np.testing.assert_array_equal(y, np.array(expected, y.dtype), strict=True)


@pytest.mark.parametrize(
    ("literal", "words"),
    [
        *[(f"[[{value}]]", f"cannot hold {value}") for value in ("256", "-1", "1.5", "nan", "9" * 30)],
        *[(literal, "ragged") for literal in ("[[1],[1,2]]", "[[1],2]", "[[],[1]]", "[1,[]]")],
        ("[" * 99, "dimensions"),
    ],
)
def test_literals_that_do_not_fit(tcc, literal, words):
    assert words in tcc.error(1, "input x: u8[M, N]\noutput y = x", "-i", f"x={literal}")


def test_a_file_rules_out_random_inputs_unless_seeded(tcc):
    source = "input a, b: f32[N]\ninput c: f32 = 1\noutput y = a + b + c"
    np.savez("a.npz", a=np.zeros(3, np.float32))
    assert "`b` is not bound" in tcc.error(2, source, "-i", "a.npz")
    assert tcc.run(source, "-i", "a.npz", "--seed", 5).stderr == "note: `b` is random (--seed 5)\n"
    assert results(tcc, source, "-i", "a=[1]", "-i", "a.npz", "-i", "b=[2]")["y"] == 4


def test_random_floats_are_normal_and_repeatable(tcc):
    source = "input a, b: f32[400000]\noutput a, b"
    first = results(tcc, source)
    for bound in (-4, -2, -1, -0.1, 0, 0.5, 3, 3.7):
        share = (1 + math.erf(bound / math.sqrt(2))) / 2
        assert abs(np.mean(first["a"] < bound) - share) < 4 * math.sqrt(share * (1 - share) / 400000)
    assert abs(np.mean(first["a"] * first["b"])) < 0.01
    assert np.array_equal(first["a"], results(tcc, source, "--seed", 0)["a"])
    assert not np.any(first["a"][:99] == results(tcc, source, "--seed", 1)["a"][:99])


@pytest.mark.parametrize(
    ("declared", "use", "low", "high"),
    [
        ("i64", "y[i] = table[at[i]]", 0, 49),
        ("i8", "y[i] = table[at[i]] ?? 0", 0, 49),
        ("i32", "y[i, t < 8] = table[at[i] + t]", 0, 42),
        ("i32", "y[i] = table[at[i] - 3]", 3, 52),
        ("i32", "y[i] = table[at[i] + offset]", 0, 29),
        ("u32", "y[i] = table[at[i]] + table[at[i] * 7]", 0, 7),
        ("i32", "half = at // 2; y[i] = table[half[i]]", 0, 99),
        ("i16", "y = table; y[at[i]] += 1", 0, 49),
        ("i32", "y[i] = table[at[i] % 50]", 0, 99),
        ("i8", "y = at", -128, 127),
        ("bool", "y = at", 0, 1),
    ],
)
def test_random_integers_fill_the_dimensions_that_they_subscript(tcc, declared, use, low, high):
    source = f"input table: f32[50]\ninput at: {declared}[9000]\ninput offset: i32\n{use}\noutput y, at"
    at = results(tcc, source, "-i", "offset=20")["at"]
    assert (at.min(), at.max()) == (low, high)


def test_random_integers_share_a_dimension_at_the_present_size(tcc):
    source = "size T <= 64\ninput x: f32[T]\ninput a, b: i32[999]\ninput table: f32[64]\n"
    found = results(
        tcc, source + "output y[i, t] = table[a[i] + b[i] + t] * x[t]\noutput a, b", "-i", "x=[1,2,3]"
    )
    assert found["a"].max() + found["b"].max() == 61 and min(found["a"].max(), found["b"].max()) > 20


# ---- Reports

NORMAL = np.random.default_rng(0).standard_normal


@pytest.mark.parametrize(
    "x",
    [
        np.array([1, 2.5, -0.125, 0], np.float32),
        np.array([[np.nan, 1], [-np.inf, 0.1]], np.float32),
        np.array([1e-5, 1, 123.5], np.float32),
        np.array([1e200, -2.5, 0]),
        np.array([0.1, 0.333, 60], np.float16),
        NORMAL((3, 40)).astype(np.float32),
        NORMAL((2, 2, 3)),
        NORMAL((50, 60)).astype(np.float32),
        NORMAL(999),
        np.arange(-20, 100).reshape(2, 60),
        np.arange(600).reshape(2, 6, 50),
        np.array([2**64 - 1, 1], np.uint64),
        np.array([[True, True], [True, False]]),
    ],
    ids=lambda x: f"{x.dtype}{list(x.shape)}",
)
def test_values_print_as_in_numpy(tcc, x):
    declared = "bool" if x.dtype == bool else f"{x.dtype.kind}{8 * x.itemsize}"
    np.save("x.npy", x)
    printed = tcc.run(f"input x: {declared}{list(x.shape)}\noutput y = x", "-i", "x=x.npy").stdout
    values = re.sub(r" +\n", "\n", np.array2string(x, threshold=200))
    assert printed.startswith(f"y: {declared}{list(x.shape)}\n{values}\nmin ")


def test_summaries(tcc):
    source = """
        output ramp[i < 300001] = f32(i - 100000)
        output huge[i < 3] = 9007199254740993 + 2 * i
        output holed[i < 5000] = where(i == 4000, nan, 1)
        output none[i < 0] = 1.0
        output one = 0.1
    """
    found = [(y["min"], y["mean"], y["max"]) for y in tcc.json(source)["outputs"]]
    assert found[:4] == [
        (-100000, pytest.approx(50000), 200000),
        (2**53 + 1, pytest.approx(2**53), 2**53 + 5),
        ("nan", "nan", "nan"),
        (None, None, None),
    ]
    printed = tcc.run(source).stdout
    for line in ("min -100000, mean 50000, max 200000", "none: f32[0] = []", "one: f32[] = 0.1"):
        assert line in printed.splitlines()


def test_kernels_and_their_timings(sim):
    report = sim.json(SOFTMAX, "--bench")
    [kernel] = report["kernels"]
    assert report["device"] == "cuda:0" and report["compile_ms"] > 0 and report["run_us"] > 0
    assert (kernel["kind"], kernel["bytes"]) == ("row", 2 * 6 * 300 * 4)
    assert kernel["gb_per_s"] == pytest.approx(kernel["bytes"] / kernel["run_us"] / 1000)
    assert "run_us" not in sim.json(SOFTMAX)
    assert re.search(
        r"kernel +kind .* GB/s +TFLOP/s +roofline.*\n\w+ +row .* 14.4 kB", sim.run(SOFTMAX, "--bench").stdout
    )


def test_schedules_can_be_listed_and_forced(sim):
    source = "input x: f32\noutput y = 2 * x"  # a scalar has few schedules to compile
    [planned] = sim.json(source, "--emit", "plan")["kernels"]
    last = len(planned["schedules"]) - 1
    [kernel] = sim.json(source, "--schedules", "--schedule", last, "--check")["kernels"]
    assert last > 0 and kernel["schedule"] == planned["schedules"][last]
    assert [(trial["schedule"], trial["verdict"]) for trial in kernel["trials"]] == [
        (text, "timed") for text in planned["schedules"]
    ]
    assert sim.run(source, "--schedules").stdout.count("in use") == 1


def test_a_cache_that_cannot_be_written_draws_a_note(sim):
    done = sim.run(COUNTER, env={"TX_CACHE_DIR": "program.tx/cache"})
    assert "twice: i32[] = 4" in done.stdout
    assert done.stderr.count("the cache program.tx/cache cannot be written: Not a directory") == 1
    for cache in ("", "new/cache"):
        assert sim.run(COUNTER, env={"TX_CACHE_DIR": cache}).stderr == ""


def test_progress_shows_only_on_a_terminal(tcc):
    assert tcc.run(COUNTER, "--steps", 3).stderr == ""
    shown = tcc.on_terminal(COUNTER, "--steps", 3, env={})
    assert b"2/3" in shown and shown.endswith(b"\r\33[K")


def test_emit(tcc):
    assert "nothing is checked" in tcc.run(SOFTMAX, "--emit", "ir", "--check").stderr
    plan = tcc.json(SOFTMAX, "--emit", "plan", "--arch", "sm_80")
    assert (plan["launches"], plan["scratch_bytes"], plan["arch"]) == (1, 0, "sm_80")
    assert {"name", "kind", "flops", "bytes"} <= set(plan["kernels"][0])
    for stage, words in [("ir", "exp"), ("plan", "row"), ("dot", "digraph"), ("cuda", "__global__")]:
        done = tcc.run(SOFTMAX, "--emit", stage)
        assert words in done.stdout and done.stderr == ""
    assert ".target sm_80" in tcc.run(SOFTMAX, "--emit", "ptx", "--arch", "sm_80").stdout
    assert tcc.run(SOFTMAX, "--emit", "cubin", "-o", "kernel.cubin").stdout == ""
    assert Path("kernel.cubin").read_bytes().startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "source",
    [
        "input x: f32[10000000]\noutput y = sum[i](x[i])",
        "input k: i32[9]\nprimes = [2, 3, 5, 7, 11, 13, 17, 19, 23]\noutput y[i] = primes[k[i]]",
        "input x: f32[512, 512]\nweights w: f32[512, 512]\noutput y = x @ w",
    ],
    ids=["workspace", "constants", "one_time"],
)
def test_both_forms_of_a_plan_give_the_same_scratch(tcc, source):
    scratch = tcc.json(source, "--emit", "plan")["scratch_bytes"]
    assert scratch > 0 and f" {scratch} bytes of scratch" in tcc.run(source, "--emit", "plan").stdout


def test_emit_does_not_replace_the_program(tcc):
    assert "the program itself" in tcc.error(2, SOFTMAX, "--emit", "ir", "-o", "./program.tx")
    assert Path("program.tx").read_text() == SOFTMAX


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_emit_adds_to_a_log(tcc, name):
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run(tcc.argv(SOFTMAX, "--emit", "ir", "-o", name), stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + tcc.run(SOFTMAX, "--emit", "ir").stdout


# ---- --check; check_test.c has the rules


def test_check_passes_with_the_same_steps(sim):
    source = "input g: f32[500]\nstate m: f32[500]\nm = 0.9 * m + g\noutput total = sum[i](m[i] ** 2)"
    checks = [output["check"] for output in sim.json(source, "--check", "--steps", 4, "--bench")["outputs"]]
    assert all(check["passed"] and check["tolerance"] == 1e-4 for check in checks) and checks[1]["error"] > 0


def test_check_fails_where_f32_loses_the_answer(sim):
    source = "input x: f32[64]\ninput big: f32 = 1e8\noutput lost = (x + big) - big\noutput kept = 2 * x"
    done = sim.run(source, "--check", "-o", "out.npz", status=4)
    assert re.search(
        r"check FAILED: .*lost\[\d+\] = .* where the reference has .*check passed", done.stdout, re.DOTALL
    )
    assert "error: --check failed for `lost`, so no file" in done.stderr
    assert os.listdir() == ["program.tx"]


@pytest.mark.parametrize(
    "value", ["abs(x)", "where(x < 0, i16(-x), x)", "i16(abs(i32(x)))", "max(x, i16(-x))"]
)
def test_no_absolute_value_takes_the_instruction_that_ptxas_widens_wrongly(tcc, value):
    assert (
        "abs.s16"
        not in tcc.run(f"input x: i16; input w: i64; output y = {value} + w", "--emit", "ptx").stdout
    )
