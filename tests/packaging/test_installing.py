"""The README's example, from an installed package, in a new environment with no `dot` on PATH."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from tests.docs.pages import README, ROOT, examples

# Runs the cells from stdin, and prints each one's display.
KERNEL = """
import json, shutil, sys
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
assert not shutil.which("dot")
shown = []
for cell in json.load(sys.stdin):
    done = shell.run_cell(cell)
    done.raise_error()
    shown.append(shell.display_formatter.format(done.result)[0])
json.dump(shown, open("shown.json", "w"))
"""


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    shutil.copytree(ROOT / "procnb", folder / "procnb")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel(source):
    call(find_uv_bin(), "build", "--wheel", "--python", sys.executable, cwd=source)
    (built,) = (source / "dist").glob("*.whl")
    files = {path.relative_to(source).as_posix() for path in source.glob("procnb/views/static/**/*.*")}
    files.add("procnb/py.typed")
    assert len(files) > 5
    assert files <= set(zipfile.ZipFile(built).namelist())
    return built


def git_url(source):
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
        call("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("package", [wheel, git_url])
def test_the_readme_example_draws_saves_and_is_rewound(package, source, tmp_path):
    python = tmp_path / "env" / "bin" / "python"
    call(find_uv_bin(), "venv", "--python", sys.executable, tmp_path / "env")
    call(find_uv_bin(), "pip", "install", "--python", python, package(source), "openai-agents")
    shutil.rmtree(source)

    def kernel(*cells):
        env = {"PATH": str(python.parent), "HOME": str(tmp_path), "LANG": os.environ.get("LANG", "C.UTF-8")}
        call(python, "-c", KERNEL, input=json.dumps(cells), cwd=tmp_path, env=env)
        return json.loads((tmp_path / "shown.json").read_text())

    start, rewind = examples(README)
    shown, _, what_if = kernel(start, rewind, "what_if")
    assert 'data-step="support" data-state="done"' in shown["image/svg+xml"]
    assert "application/vnd.jupyter.widget-view+json" in shown
    assert "1 reused" in what_if["text/plain"]

    call_of_the_tool = "Timeline('support.duckdb').thread('demo').calls('main')[1]"
    restore = f"Process.of(support).restore({call_of_the_tool}, result='returned').wait().result"
    *_, after_a_restart = kernel(start.partition("run = await")[0], restore)
    assert after_a_restart["text/plain"] == "'Your order is returned.'"
