"""Compares the plans and the CUDA that two builds emit for a few thousand programs. It needs no GPU.

    python3 -m tests.compare main                      that commit against this build
    python3 -m tests.compare main~5 main --count 200   two commits, with fewer random programs
    python3 -m tests.compare main --only 'bench/*'     only some programs
    python3 -m tests.compare main --renamed            words may differ, one for one; it lists them
    python3 -m tests.compare main --compiled           the CUDA may differ if its instructions are the same

Either side may also be the path of a command. The status is 1 if anything differs; the diffs go to --keep.
"""

import argparse
import collections
import difflib
import fnmatch
import os
import re
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.compare.corpus import corpus
from tests.paths import BUILD, TOP

VERDICTS = ("same", "refused", "renamed", "compiled alike", "different")  # from best to worst
SHF_EXECINSTR = 4
WORD = re.compile(r"\b[A-Za-z_]\w*")


def command_of(side):
    """A commit is built once, in a folder named after it."""
    if Path(side).is_file():
        return Path(side).resolve()
    commit = subprocess.check_output(
        ["git", "rev-parse", "--verify", f"{side}^{{commit}}"], cwd=TOP, text=True
    )
    folder = BUILD / "commits" / commit.strip()
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", commit.strip()], cwd=TOP)
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    subprocess.run(["make", "-s", f"-j{os.cpu_count()}", "BUILD=build", "build/tcc"], cwd=folder, check=True)
    return folder / "build" / "tcc"


def emitted(command, program, stage):
    """A refusal counts too, by its status."""
    words = [command, "-", "--emit", stage, *program.arguments]
    done = subprocess.run(
        words, input=program.text.encode(), env=os.environ | program.variables, capture_output=True
    )
    return done.stdout if done.returncode == 0 else f"status {done.returncode}\n".encode()


def instructions(cubin):
    """The executable sections of the ELF file, without their names."""
    table, count = struct.unpack_from("<Q12xH", cubin, 0x28)
    headers = (struct.unpack_from("<8xQ8xQQ", cubin, table + 64 * k) for k in range(count))
    return sorted(cubin[start : start + size] for flags, start, size in headers if flags & SHF_EXECINSTR)


def compile_alike(program, commands):
    cubins = [emitted(command, program, "cubin") for command in commands]
    if not all(cubin.startswith(b"\x7fELF") for cubin in cubins):
        return False
    return instructions(cubins[0]) == instructions(cubins[1])


def renames(before, after):
    """The words that differ, if nothing else does but comments and spaces, and each became one other."""
    before, after = (" ".join(re.sub(r"//.*", "", text).split()) for text in (before, after))
    if WORD.sub("_", before) != WORD.sub("_", after):
        return None
    pairs = set(zip(WORD.findall(before), WORD.findall(after), strict=True))
    is_one_for_one = len(pairs) == len({old for old, _ in pairs}) == len({new for _, new in pairs})
    return {(old, new) for old, new in pairs if old != new} if is_one_for_one else None


def compare_stage(program, stage, options):
    """The verdict, and the renames."""
    before, after = (emitted(command, program, stage).decode() for command in options.commands)
    is_refused = before.startswith("status ")
    if before == after:
        return "refused" if is_refused else "same", set()
    if options.renamed and not is_refused and (pairs := renames(before, after)) is not None:
        return "renamed", pairs
    if options.compiled and stage == "cuda" and compile_alike(program, options.commands):
        return "compiled alike", set()
    path = options.keep / f"{program.name}.{stage}.diff"
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (text.splitlines(keepends=True) for text in (before, after))
    path.write_text("".join(difflib.unified_diff(*lines, options.before, options.after)))
    print(f"DIFFERENT {path}", flush=True)
    return "different", set()


def compare(program, options):
    verdicts, pairs = zip(
        *(compare_stage(program, stage, options) for stage in ("plan", "cuda")), strict=True
    )
    return max(verdicts, key=VERDICTS.index), set().union(*pairs)


def parse_options():
    parser = argparse.ArgumentParser(
        "python3 -m tests.compare", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("before")
    add("after", nargs="?", default=str(BUILD / "tcc"))
    add("--count", type=int, default=2000, help="random programs; a sixth as many of each special kind")
    add("--only", default="*", metavar="PATTERN")
    add("--renamed", action="store_true")
    add("--compiled", action="store_true")
    add("--keep", type=Path, default=BUILD / "compare", metavar="FOLDER")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def main():
    options = parse_options()
    options.commands = [command_of(side) for side in (options.before, options.after)]
    programs = [program for program in corpus(options.count) if fnmatch.fnmatch(program.name, options.only)]
    for stale in options.keep.glob("**/*.diff"):
        stale.unlink()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(lambda program: compare(program, options), programs))
    unnumbered = {tuple(re.sub(r"\d+$", "", word) for word in pair) for _, pairs in results for pair in pairs}
    for old, new in sorted(pair for pair in unnumbered if pair[0] != pair[1]):
        print(f"renamed: {old} to {new}")
    verdicts = collections.Counter(verdict for verdict, _ in results)
    print("programs:", ", ".join(f"{count} {word}" for word, count in verdicts.most_common()) or "none")
    return int(verdicts["different"] > 0 or set(verdicts) <= {"refused"})


if __name__ == "__main__":
    sys.exit(main())
