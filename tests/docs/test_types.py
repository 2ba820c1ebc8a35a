"""mypy catches ordinary mistakes, and accepts the programs in the docs."""

import re
import subprocess
import sys

import pytest

from tests.docs.pages import PAGES, ROOT, examples

HEAD = """
from procnb import Ctx, Pause, Process, Timeline
flow = Process("p")
@flow.step(on="start")
def double(n: int) -> int:
    return n * 2
run = flow.run(1)
def answered(ctx: Ctx) -> object:
    return ctx.pause.data
"""
WRONG = [
    'flow.step(on="start", retrys=3)',
    'flow.step(on="start", retries="3")',
    'flow.add_step("s", double, timeout="1s")',
    'flow.step(on=["a", "b"])',
    'run.status == "complete"',
    'run.snapshot().status == "done"',
    'flow.start(checkpoint="steps")',
    'flow.start(thred="t")',
    'flow.run(checkpoint="steps")',
    'flow.run(timeline="runs.duckdb")',
    "flow.restore(run.thread, restore=True)",
    'double("21")',
    "double(1).upper()",
    'run.wait(until="done")',
    'Timeline(durability="synced")',
    'run.subscribe(lambda note: note.kind == "finish")',
    "run.rerun(3)",
]


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typed")
    (folder / "wrong.py").write_text(HEAD + "\n".join(WRONG))
    for page in filter(examples, PAGES):
        (folder / f"page_{page.stem}.py").write_text("\n".join(examples(page)), encoding="utf-8")
    # A notebook awaits at the top, defines names again, and asserts on attributes that then change.
    allowed = [f"--disable-error-code={code}" for code in ("top-level-await", "no-redef", "var-annotated")]
    libraries = (
        "agents",
        "langchain",
        "langchain_openai",
        "langgraph",
        "mcp",
        "pydantic_ai",
        "smolagents",
    )  # slow to read
    skipped = ",".join(f"{name}.*" for name in libraries)
    (folder / "mypy.ini").write_text(f"[mypy]\n[mypy-{skipped}]\nfollow_imports = skip\n")
    options = [
        f"--config-file={folder / 'mypy.ini'}",
        "--strict-equality",
        "--ignore-missing-imports",
        "--follow-imports=silent",
        *allowed,
    ]
    command = [sys.executable, "-m", "mypy", *options, f"--cache-dir={ROOT / '.mypy_cache' / 'docs'}", str(folder)]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    return re.findall(r"(\w+)\.py:(\d+): error: (.*)", printed)


def test_each_mistake_is_a_type_error(findings):
    lines = (HEAD + "\n".join(WRONG)).split("\n")
    assert sorted({lines[int(number) - 1] for file, number, _ in findings if file == "wrong"}) == sorted(WRONG)


def test_the_docs_programs_are_not(findings):
    assert [finding for finding in findings if finding[0] != "wrong"] == []
