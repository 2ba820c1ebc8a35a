import json

import pytest

from procnb import Placeholder, Timeline, TimelineError
from tests.timeline.flows import question


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    run = question().run(thread="t", context={"text": "潮\u2028\x85\r\n"})
    fork = run.fork("yes")
    fork.resume("yes")
    fork.wait()
    run.thread.create_branch("empty")
    return run.thread.export_jsonl(tmp_path_factory.mktemp("jsonl") / "t.jsonl").read_bytes()


def imported(tmp_path, content, timeline=None):
    (tmp_path / "t.jsonl").write_bytes(content)
    return (timeline or Timeline()).import_jsonl(tmp_path / "t.jsonl")


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text,
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: b"\n" + text.replace(b"\n", b"\n\n \t\n"),
        lambda text: text.rstrip(),
        lambda text: "\n".join(json.dumps(json.loads(line)) for line in text.splitlines()).encode(),
    ],
    ids=["clean", "bom", "crlf", "blank lines", "no last newline", "escaped"],
)
def test_a_file_imports_like_a_clean_one(tmp_path, exported, rewrite):
    thread = imported(tmp_path, rewrite(exported))
    assert thread.export_jsonl(tmp_path / "again.jsonl").read_bytes() == exported


def test_an_imported_run_resumes(tmp_path, exported):
    run = question().restore(imported(tmp_path, exported, Timeline(tmp_path / "t.duckdb"))).wait()
    run.resume("no")
    assert (run.wait().context["answer"], run.branch) == ("no", "main")


def edited(line, **fields):
    return json.dumps(json.loads(line) | fields).encode()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda line: line[:40], "not JSON"),
        (lambda line: b"\xff" + line, "not UTF-8"),
        (lambda line: b"[1]", "not a JSON object"),
        (lambda line: b"{}", "'seq' is missing"),
        (lambda line: b"[" * 100_000, "nested over 320"),
        (lambda line: edited(line, version="2"), "version cannot be '2'"),
        (lambda line: edited(line, seq=2**70), "seq cannot be"),
        (lambda line: edited(line, created_at=float("nan")), "created_at cannot be nan"),
        (lambda line: edited(line, changed=[{}]), "changed cannot be"),
        (lambda line: edited(line, seq=1), "out of order"),
        (lambda line: edited(line, parent_id="gone"), "gone, is not the entry before it"),
        (lambda line: edited(line, branch="yess"), "Did you mean 'yes'"),
        (lambda line: edited(line, data=[["del", ["absent"]]]), "'absent' is missing"),
        (lambda line: edited(line, data=[["swap", ["status"]]]), "not a change"),
        (lambda line: edited(line, step="\ud800"), "lone surrogate"),
    ],
)
def test_a_bad_line_is_named_and_nothing_is_imported(tmp_path, exported, spoil, words):
    *good, last = exported.splitlines()
    timeline, content = Timeline(), b"\n".join([*good, b"", spoil(last)])
    with pytest.raises(TimelineError, match=rf"t\.jsonl, line {len(good) + 2}: .*{words}"):
        imported(tmp_path, content, timeline)
    assert timeline.threads() == []
    assert (tmp_path / "t.jsonl").read_bytes() == content


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: b"", "is empty"),
        (lambda text: b'{"prompt": "hi"}', "line 1: not the header"),
        (lambda text: b"\n".join(text.splitlines()[:-1]), "its header says"),
        (lambda text: text + text, "a second header"),
        (lambda text: text.replace(b'"procnb":', b'"procnb":9'), "newer procnb"),
    ],
)
def test_a_bad_file(tmp_path, exported, spoil, words):
    with pytest.raises(TimelineError, match=rf"t\.jsonl.*{words}"):
        imported(tmp_path, spoil(exported))


def test_paths_that_cannot_be_used(tmp_path):
    thread = Timeline().thread("t")
    thread.save(1)
    with pytest.raises(TimelineError, match=r"Cannot read .*absent\.jsonl"):
        Timeline().import_jsonl(tmp_path / "absent.jsonl")
    (tmp_path / "folder").mkdir()
    for target in (tmp_path / "nowhere" / "t.jsonl", tmp_path / "folder"):
        with pytest.raises(TimelineError, match="Cannot write"):
            thread.export_jsonl(target)
    assert [path.name for path in tmp_path.iterdir()] == ["folder"]


def test_a_taken_name_is_refused(tmp_path, exported):
    timeline = Timeline()
    timeline.thread("t").save("mine")
    with pytest.raises(ValueError, match="thread="):
        imported(tmp_path, exported, timeline)
    assert [entry.data for entry in timeline.thread("t").entries()] == ["mine"]
    assert timeline.import_jsonl(tmp_path / "t.jsonl", thread="theirs").latest().data.status == "paused"


def test_an_object_held_by_reference_leaves_as_its_repr(tmp_path):
    thread, client = Timeline().thread("t"), object()
    thread.save([client])
    assert thread.latest().data == [client]
    [left] = Timeline().import_jsonl(thread.export_jsonl(tmp_path / "t.jsonl")).latest().data
    assert isinstance(left, Placeholder)
    assert left.fields == {"repr": repr(client)}
