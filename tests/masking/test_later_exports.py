"""What was a secret when it was stored is masked by a process that has never met it."""

import json
import os
import subprocess
import sys
from urllib.parse import quote

import numpy as np
import pytest

from procnb import Process, Timeline
from procnb.masking import Credentials, known
from procnb.timeline.access import reader_of

PASSWORD = 'Zq7x/p@ss "é+Tail9'
PLAIN = "Zq7x0Plain0Tail9"
HOLDERS = {
    "text": lambda: f"It is {PASSWORD}.",
    "large": lambda: ["x" * 3000 + PASSWORD],
    "url": lambda: quote(PASSWORD, safe=""),
    "json": lambda: json.dumps({"password": PASSWORD}),
    "repr": lambda: ascii([PASSWORD]),
    "bytes": lambda: f"x {PASSWORD}".encode(),
    "array": lambda: np.array(["plain", PASSWORD]),
    "key": lambda: {PASSWORD: 1},
}


@pytest.fixture
def forget(monkeypatch):
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)

    def forget():
        monkeypatch.delenv("SHOP_PASSWORD")
        known.__init__()

    return forget


def passing_on():
    return Process("shop").add_step("work", lambda data: data).on_event("start", "work")


def exported(thread, tmp_path):
    return Timeline().import_jsonl(thread.export_jsonl(tmp_path / "t.jsonl"))


@pytest.mark.parametrize("holder", HOLDERS)
def test_each_spelling_is_found_again(forget, tmp_path, holder):
    (thread := Timeline().thread("t")).save(value := HOLDERS[holder]())
    forget()
    shown = repr(exported(thread, tmp_path).latest().data)
    assert ("[masked" in shown, "Zq7x" in shown, "Tail9" in shown) == (True, False, False)
    assert repr(thread.latest().data) == repr(value)


def test_a_process_that_never_met_the_secret_keeps_its_mark(forget, tmp_path):
    location = f"sqlite:///{tmp_path}/t.db"
    with Timeline(location) as timeline:
        timeline.thread("t").save({"note": "Zq7x is no secret"}, meta={"login": PASSWORD})
    forget()
    with Timeline(location) as timeline:
        timeline.thread("t").save([PASSWORD, quote(PASSWORD)])
        first, second = map((copy := exported(timeline.thread("t"), tmp_path)).load, copy.history().id)
        assert first.data == {"note": "Zq7x is no secret"}
        assert [first.meta["login"], *second.data] == ["[masked SHOP_PASSWORD]"] * 3


def test_the_command_line_masks_in_another_shell(monkeypatch, tmp_path):
    environment = dict(os.environ)
    monkeypatch.setenv("DATABASE_URL", f"postgresql://app:{PLAIN}@db/shop")
    with Timeline(file := tmp_path / "t.duckdb") as timeline:
        passing_on().run(f"Log in with {PLAIN}", timeline=timeline, thread="t")
    command = [sys.executable, "-m", "procnb"]
    subprocess.run([*command, "export", file, "t", tmp_path / "t.html"], env=environment, check=True)
    listing = subprocess.run([*command, "show", file], env=environment, check=True, capture_output=True, text=True)
    for text in (tmp_path / "t.html").read_text(), listing.stdout:
        assert ("[masked DATABASE_URL]" in text, "Zq7x" in text) == (True, False)


def test_a_variable_that_is_gone_before_the_write_still_counts(forget, monkeypatch, tmp_path):
    run = passing_on().run(PASSWORD)
    monkeypatch.delenv("SHOP_PASSWORD")
    assert passing_on().restore(exported(run.thread, tmp_path)).result == "[masked SHOP_PASSWORD]"


def test_a_key_that_a_call_shows_as_one_later_is_marked_where_it_stands(tmp_path):
    (thread := Timeline().thread("t")).save({"key": PLAIN})
    Credentials("http://localhost", [("x-api-key", PLAIN)])
    thread.save({"key": PLAIN, "called": True})
    known.__init__()
    assert exported(thread, tmp_path).latest().data == {"key": "[masked x-api-key]", "called": True}


def test_an_import_marks_what_its_own_process_knows(monkeypatch, tmp_path):
    (thread := Timeline().thread("t")).save(PLAIN)
    path = thread.export_jsonl(tmp_path / "first.jsonl")
    with monkeypatch.context() as patch:
        patch.setenv("SHOP_TOKEN", PLAIN)
        copy = Timeline().import_jsonl(path)
    known.__init__()
    assert exported(copy, tmp_path).latest().data == "[masked SHOP_TOKEN]"


def test_a_thread_has_a_mark_only_while_it_holds_the_secret(forget):
    thread, counts = Timeline(keep_last=2).thread("t"), []
    for data in ["Zq7x and Tail9", [PASSWORD], {"large": "x" * 3000 + PASSWORD}, 1, 2]:
        thread.save(data)
        counts.append(len(reader_of(thread).index().secrets))
    assert counts == [0, 1, 1, 1, 0]


def test_a_dummy_key_that_is_a_word_stays_in_exported_data(tmp_path):
    Credentials("http://localhost", [("authorization", "Bearer anything")])
    (thread := Timeline().thread("t")).save("Say anything")
    assert exported(thread, tmp_path).latest().data == "Say anything"
