"""Imports point one way, and heavy libraries stay where they belong."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import procnb

ROOT = Path(procnb.__file__).parent
LAYERS = [
    "__main__",
    "__init__",
    "testing",
    "otel",
    "views",
    "render",
    "inspect",
    "experiments",
    "builder",
    "adapters",
    "runtime",
    "timeline",
    "engine",
    "providers",
    "values",
]


class Import(NamedTuple):
    file: str
    module: str
    function: str | None  # the one that it is inside, if it is lazy


def imports_in(node, file, function=None):
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from (Import(file, alias.name, function) for alias in child.names)
        elif isinstance(child, ast.If) and ast.unparse(child.test).endswith("TYPE_CHECKING"):
            continue
        elif isinstance(child, ast.ImportFrom):
            assert not child.level, f"{file} has a relative import"
            yield from (Import(file, f"{child.module}.{alias.name}", function) for alias in child.names)
        else:
            is_function = isinstance(child, (ast.FunctionDef, ast.AsyncFunctionDef))
            yield from imports_in(child, file, child.name if is_function else function)


TREES = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_bytes()) for path in sorted(ROOT.rglob("*.py"))}
IMPORTS = [found for file, tree in TREES.items() for found in imports_in(tree, file)]


def rank(name):
    if name in LAYERS:
        return LAYERS.index(name)
    if name == "masking":  # it needs nothing, so any module may use it
        return len(LAYERS) + 1
    assert not (ROOT / name).is_dir(), f"Give {name}/ a place in LAYERS"
    return len(LAYERS) if (ROOT / f"{name}.py").exists() else 1  # a small root module, or a public name


def users_of(*libraries):
    return {found.file for found in IMPORTS if found.module.partition(".")[0] in libraries}


def test_only_display_hooks_and_a_few_methods_import_upward_and_lazily():
    upward = [
        found
        for found in IMPORTS
        if found.module.partition(".")[0] == "procnb"
        and rank(f"{found.module}.__init__".split(".")[1]) < rank(found.file.partition("/")[0].removesuffix(".py"))
    ]
    assert upward
    hooks = ("calls", "cases", "graph", "why", "export_html", "experiment", "_repr_mimebundle_", "_ipython_display_")
    hooks += (
        "adapt_libraries",
        "blame",
    )
    assert [f for f in upward if not (f.function in hooks or (f.function and f.file == "display.py"))] == []


def test_databases_are_imported_only_by_the_stores():
    files = users_of("duckdb", "sqlite3", "psycopg", "redis")
    assert {file.rpartition("/")[0] for file in files} == {"timeline/stores"}


def test_widgets_are_imported_only_by_the_views():
    assert [file for file in users_of("ipywidgets", "anywidget", "traitlets") if not file.startswith("views/")] == []


def test_the_engine_has_no_loop_clock_or_io():
    pure = {"__future__", "collections", "dataclasses", "datetime", "difflib", "enum", "functools", "hashlib", "re"}
    allowed = [*pure, "itertools", "operator", "reprlib", "types", "typing"]
    allowed += ["procnb.engine", "procnb.values", "procnb.errors", "procnb.tracebacks"]
    engine = [found for found in IMPORTS if found.file.startswith("engine/")]
    assert [f for f in engine if not any(f"{f.module}.".startswith(f"{name}.") for name in allowed)] == []
    called = {
        ast.unparse(node.func).rpartition(".")[2]
        for file, tree in TREES.items()
        if file.startswith("engine/")
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
    }
    assert "thaw" in called
    assert not called & {"open", "print", "input", "now", "today", "utcnow"}


def test_importing_procnb_loads_nothing_heavy():
    script = "import sys, procnb; print(*sys.modules)"
    loaded = set(subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split())
    assert "procnb.runtime.run" in loaded
    assert not loaded & {
        "pandas",
        "numpy",
        "duckdb",
        "ipywidgets",
        "anywidget",
        "IPython",
        "graphviz",
        "nest_asyncio",
        "scipy",
        "procnb.experiments",
        "procnb.inspect",
        "procnb.otel",
        "procnb.providers",
        "wrapt",
        "cloudpickle",
        "procnb.testing",
    }


def test_the_names_that_load_late_work_like_the_others():
    script = """
import procnb
assert set(procnb.__all__) <= set(dir(procnb)) and not hasattr(procnb, "tseting")
assert procnb.otel.instrument and procnb.Experiment.wait
from procnb import testing
assert testing is procnb.testing and testing.replay
from procnb import *
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def package_of(file):
    return file.partition("/")[0] if "/" in file else file


def test_no_package_touches_anothers_private_names():
    owned = {}
    for file, tree in TREES.items():
        names = owned.setdefault(package_of(file), {"_asdict", "_fields", "_make", "_replace"})
        for node in ast.walk(tree):
            if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
                names.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
                names.add(node.attr)
    ours = set().union(*owned.values())  # any other private name is some library's
    touched = [
        f"{file}:{node.lineno} {node.attr}"
        for file, tree in TREES.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr) and not is_self(node.value)
        if node.attr in ours - owned[package_of(file)] and not node.attr.endswith("_")
    ]
    assert touched == []
    assert [found for found in IMPORTS if re.search(r"^procnb\..*\._[^_]", found.module)] == []


def is_self(node):
    return isinstance(node, ast.Name) and node.id == "self"


def test_only_the_engine_knows_a_snapshots_keys():
    keys = {"$work", "$visits", "$about", "$run", "$edges", "$closed_by", "$held", "$ending", "activation_count"}
    knowing = {file for file, tree in TREES.items() for n in ast.walk(tree) if str(getattr(n, "value", "")) in keys}
    assert {file.rpartition("/")[0] for file in knowing} == {"engine/snapshot"}


def test_no_modules_import_each_other_in_a_circle():
    modules = {f"procnb.{file[:-3].replace('/', '.')}": file for file in TREES}
    needs = {file: set() for file in TREES}
    for found in IMPORTS:
        target = modules.get(found.module) or modules.get(found.module.rpartition(".")[0])
        if target and not found.function:
            needs[found.file].add(target)
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(TREES)


def test_no_two_modules_share_a_name():
    names = [file.rpartition("/")[2] for file in TREES if not file.endswith("__init__.py")]
    assert sorted(name for name in set(names) if names.count(name) > 1) == []


def test_a_step_and_its_calls_do_not_import_each_other():
    for one, other in (("step", "calls"), ("calls", "step")):
        own = [found for found in IMPORTS if found.file.startswith(f"runtime/{one}/")]
        assert [found for found in own if found.module.startswith(f"procnb.runtime.{other}.")] == []


def test_each_class_of_the_page_is_styled_in_one_file():
    files = [path.read_text(encoding="utf-8") for path in (ROOT / "views" / "static").glob("*.css")]
    styled = [name for text in files for name in set(re.findall(r"(?m)^\.pn-root (\.pn-[\w-]+) \{", text))]
    assert sorted(name for name in set(styled) if styled.count(name) > 1) == []


def test_the_views_load_without_what_the_pyodide_check_lacks():
    script = "import sys; sys.modules.update(numpy=None, pandas=None, scipy=None, duckdb=None); import procnb.views"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
