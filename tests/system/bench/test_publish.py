"""The way from the benchmarks' JSON to the performance page, its chart and the README."""

import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.paths import TOP
from tests.system.bench import made_up_run

PUBLISHED = ("README.md", "docs/performance.md", "docs/speedups.svg")


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    made_up_run.write(folder)
    return folder


@pytest.fixture
def top(tmp_path, reports):
    """A copy of the checkout, with a whole run in its build folder."""
    for folder in ("bench", "docs"):
        shutil.copytree(TOP / folder, tmp_path / folder)
    shutil.copy(TOP / "README.md", tmp_path)
    shutil.copytree(reports, tmp_path / "build")
    return tmp_path


def call(top, script, status=0):
    words = [sys.executable, top / "bench" / script, top / "build"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def published(top):
    return [(top / name).read_text() for name in PUBLISHED]


def edit(path, change):
    report = json.loads(path.read_text())
    change(report)
    path.write_text(json.dumps(report))


def bars(svg):
    """The name, speedup, peer and kind of each, and whether it starts left of the axis."""
    found = []
    for column in ElementTree.fromstring(svg).iterfind("{*}g"):
        axis = float(column.find("{*}path[@class='axis']").get("d")[1:].split()[0])
        for place, part in enumerate(column):
            if part.tag.endswith("rect"):
                name, _, speedup, peer = (each.text for each in column[place - 1 : place + 3])
                found.append((name, speedup, peer, part.get("class"), float(part.get("x")) < axis))
    return found


def test_the_chart_and_the_readme_agree_with_the_page(top):
    for report in (top / "build").iterdir():
        report.unlink()
    call(top, "publish.py")
    assert published(top) == published(TOP), "bench/publish.py brings them in line"


def test_a_run_reaches_the_page_and_the_readme(top):
    call(top, "publish.py")
    readme, page, _ = (" ".join(text.split()) for text in published(top))
    for expected in (
        "with PyTorch 2.12, driver",
        "reaches there, 3,000 GB/s;",
        "| `heat` | 4,000 | `torch.compile` | 2,000 | 0.50x | 12% | 2,400 | 7 | 7.0 |",
        "| `attention` | 1,000 | cuDNN | 2,000 | 2.00x | 2,400 | 7 | 7.0 |",
        "**1.811x** the best peer, and the mean share of the copy rate 47%.",
        "| layer norm, `bf16` | 50% | 50% | 50% | 50% | 50% |",
        "is 3.1e-7, and its peer's 2.7e-6.",
        "| 64 of 512 x 512 x 512 nn | 1,234.6 | 0.50x | 0.25x | 0.17x |",
        "| the filter's gradient | 2.00, 1.00 | 1.00, 0.50 | 2.00, 1.00 |",
        "**1.89x** and their median 1.50x; the lowest is `conv_dk_f32_1`, at 0.50x.",
        "**0.58x**. Without the two shapes whose odd rows slow cuBLAS down, it is 0.50x.",
        "takes 12.3 us in a cache of 32,768, and 11.1 us",
        f"on an {made_up_run.MACHINE['gpu'].removeprefix('NVIDIA ')} with `--tune quick`",
        "| 64, causal | 2.01, 2.51 | 2.02, 2.52 | 2.04, 2.54 | 2.08, 2.58 | 2.16, 2.66 |",
        "within about 4% of cuDNN's. A causal length of 131,072 is 3.28x.",
        "| a decoding step: 1,250 tokens/s | 800 | transformers' `generate`, with a compiled static cache |",
        "| | | a bare loop over that model, compiled as a CUDA graph | 2,400 | 3.00x |",
        "at 61% of the copy rate. The Llama's kernels for a prompt are loaded 1.5 s after a cold start and",
        "0.31 s after a warm one, and those for a step take 1.3 s and 0.27 s more;",
        "holds 2,600 MB on the GPU, 1.2% more",
        "| `swiglu` | 100 | 7 | 110 | 300 | 1.10x |",
        "| `mlp`: a whole step with AdamW | 100 | 7 | 400 | 90 | 0.90x |",
        "**2.45x**. The step takes 1,500 MB, and the compiled peer's 1,600 MB.",
        "with PyTorch 2.12 and `--tune quick --jobs 1`. The geometric mean is **1.00x** the best peer.",
        "| `even` | 1,000 | eager (of those timed) | 4,000 | 4.00x | 3x | 50% | 0.5 |",
        "| `slow` | 2,000 | FlexAttention | 500 | 0.25x | 1.1x, **missed** | 25% | 0.5 |",
        "| `skewed` | `even` | 2.50x | 2x, **missed** |",
        "| `plain` | 1,000 | `torch.compile` | 900 | 0.90x | | 50% | 0.5 |",
    ):
        assert expected in page
    for expected in (
        "47% of the copy rate, 1.811x `torch.compile`",
        "25 shapes | typically 0.50x cuBLAS |",
        "1,250 tokens/s: 4.00x compiled transformers, 3.00x a bare compiled loop",
        "| 2,000 tokens/s |",
        "operators | 2.45x the best peer",
        "perceptron | 0.90x `torch.compile`",
        "compiles in 2.4 to 2.4 s",
    ):
        assert expected in readme
    assert "Wrote" not in call(top, "publish.py").stdout


def test_the_chart_has_every_workload_against_its_best_peer(top):
    call(top, "chart.py")
    svg = (top / "build/speedups.svg").read_text()
    drawn = bars(svg)
    assert len(drawn) == len(list((TOP / "bench/workloads").glob("*.tx"))) + 6 + 3
    assert {each for each in drawn if each[3:] != ("gain", False)} == {
        ("heat", "0.50x", "torch.compile", "loss", True),
        ("mlp, a training step", "0.90x", "torch.compile", "loss", True),
        ("Llama, a prompt", "0.80x", "torch.compile", "loss", True),
    }
    assert ("Llama, a token", "3.00x", "compiled loop", "gain", False) in drawn
    assert ("swiglu", "1.10x", "eager", "gain", False) in drawn
    assert published(top) == published(TOP)
    call(top, "publish.py")
    assert (top / "docs/speedups.svg").read_text() == svg


def test_another_card_is_drawn_but_not_published(top):
    for name in ("bench.json", "models.json"):
        edit(top / "build" / name, lambda report: report.update(gpu="NVIDIA L4"))
    call(top, "chart.py")
    assert "on an L4" in (top / "build/speedups.svg").read_text()
    assert "it is from an L4, but" in call(top, "publish.py", status=1).stderr


def test_the_tables_with_no_report_stay(top):
    (top / "build/latency.json").unlink()
    for topic in ("shapes", "shapes_tf32", "shapes_f64"):
        edit(top / "build/bench.json", lambda report, topic=topic: report["topics"].pop(topic))
    assert "latency.json    not there" in call(top, "publish.py").stdout
    before, after = (texts[1].splitlines() for texts in (published(TOP), published(top)))
    assert [line for line in after if " x " in line] == [line for line in before if " x " in line]
    old, new = (next(line for line in page if line.startswith("| `heat`")) for page in (before, after))
    assert old != new and old.split("|")[-4:] == new.split("|")[-4:]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("bench.json", lambda report: report["cases"].pop("swiglu"), "lacks 'swiglu'"),
        ("bench.json", lambda report: report["cases"]["rope"].update(wrong=["off"]), "off"),
        ("bench.json", lambda report: report["cases"].pop("slow"), "lacks 'slow'"),
        ("bench.json", lambda report: report.update(tune="off"), "with `quick` tuning"),
        (
            "bench.json",
            lambda report: report["cases"]["rope"].update(peers_left_out=["compile"]),
            "beside `torch",
        ),
        ("bench.json", lambda report: report.pop("gpu"), "not of a whole run on a GPU"),
        ("models.json", lambda report: report["cases"].update(resnet={"error": "no room"}), "no room"),
        ("models.json", lambda report: report["cases"]["decode"]["peers_us"].pop("loop"), "lacks 'loop'"),
        ("models.json", lambda report: report.update(gpu="NVIDIA L4"), "from an L4"),
        ("latency.json", lambda report: report.pop("conv"), "lacks 'conv'"),
        ("bench.json", lambda report: report["cases"].pop("product_1000x1000x1000_tt"), "1000x1000x1000_tt"),
        ("bench.json", lambda report: report["cases"].pop("forward_128_128k_causal_bf16"), "128k_causal"),
    ],
)
def test_an_unfit_run_changes_nothing(top, name, change, message):
    edit(top / "build" / name, change)
    error = call(top, "publish.py", status=1).stderr
    assert error.startswith(f"error: {top / 'build' / name}: ") and message in error
    assert published(top) == published(TOP)


def test_a_reworded_sentence_is_reported(top):
    page = top / "docs/performance.md"
    page.write_text(page.read_text().replace("reaches there", "gets"))
    assert "the section 'Method' has no sentence" in call(top, "publish.py", status=1).stderr
