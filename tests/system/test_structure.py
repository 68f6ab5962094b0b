"""The product's folders, includes and type names keep to the layout in docs/architecture.md."""

import graphlib
import re
from collections import defaultdict
from pathlib import Path

TOP = Path(__file__).parents[2]
LAYERS = ["include", "base", "ir", "frontend", "passes", "codegen", "runtime", "cli"]
MOST_MODULES = 20

# Each file's code without comments, by its path from the top.
SOURCES = {
    path.relative_to(TOP): re.sub(r"(?m)(^|\s)//.*", "", path.read_text())
    for layer in LAYERS
    for path in sorted((TOP / layer).rglob("*.[chyl]"))
}


def includes(path):
    return [Path(name) for name in re.findall(r'(?m)^#include "(\w+/.*)"', SOURCES[path])]


def defined_types(code):
    """Typedefs, and the tags of definitions. A tag and the typedef for it are one type."""
    names = set(re.findall(r"\b(?:struct|union|enum) (\w+) \{", code))
    while (flat := re.sub(r"\{[^{}]*\}", "", code)) != code:
        code = flat
    for declaration in re.findall(r"\btypedef ([^;]*);", code):
        if not re.fullmatch(r"struct (\w+) \1", declaration):
            declaration = re.sub(r"TX_VECTOR\([^)]*\)", "", declaration)
            names.update(re.findall(r"(\w+)\)?(?:\[\w*\])?(?:,|$)", re.sub(r"(?s)\([^*].*", "", declaration)))
    return names


def test_a_folder_includes_only_those_before_it():
    wrong = [
        f"{path}: {header}"
        for path in SOURCES
        for header in includes(path)
        if header.parts[0] not in LAYERS[: LAYERS.index(path.parts[0]) + 1]
    ]
    assert not wrong


def test_the_command_goes_through_one_internal_header():
    command = [path for path in SOURCES if path.parts[0] == "cli"]
    reached = {str(header) for path in command for header in includes(path)}
    assert {header for header in reached if not header.startswith(("cli/", "base/"))} == {"runtime/inspect.h"}
    assert not [
        path for path in command if re.search(r"\btx_(graph|stage|expr|plan|kernel)\b", SOURCES[path])
    ]


def test_the_modules_of_a_program_depend_on_each_other_one_way():
    needs = defaultdict(set)
    for path in SOURCES:
        if path.parts[0] == "runtime" and path.parts[1] != "formats":
            module = path.with_suffix("")
            needs[module] |= {header.with_suffix("") for header in includes(path)} - {module}
    graphlib.TopologicalSorter(needs).prepare()


def test_no_folder_has_too_many_modules():
    modules = defaultdict(set)
    for path in SOURCES:
        modules[path.parent].add(path.stem)
    assert not {str(folder): len(names) for folder, names in modules.items() if len(names) > MOST_MODULES}


def test_no_two_types_share_a_name():
    homes = defaultdict(list)
    for path, code in SOURCES.items():
        for name in defined_types(code):
            homes[name].append(str(path))
    assert len(homes) > 100, "the search for types no longer finds them"
    assert not {name: paths for name, paths in homes.items() if len(paths) > 1}
