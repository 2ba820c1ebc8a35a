import pytest

from procnb import Process, Timeline, testing
from procnb.__main__ import main


@pytest.fixture(params=["t.duckdb", "t.sqlite", "t.jsonl"])
def file(request, tmp_path):
    client, path = testing.stand_in(lambda request: "12345678"), tmp_path / request.param
    flow = Process("f")

    @flow.step(on="start")
    def say(text, ctx):
        return client.chat.completions.create(model="m", messages=[]).choices[0].message.content[: 4 // ctx["n"]]

    location = {".duckdb": path, ".sqlite": f"sqlite:///{path}"}.get(path.suffix)
    with Timeline(location, prices={"m": (0, 1e6)}) as timeline:
        run = flow.run(context={"n": 1}, timeline=timeline, thread="潮\x1b汐")
        run.fork("zero", at=run.history().id[0], context={"n": 0}).wait()
        if location is None:
            run.thread.export_jsonl(path)
    return path


def test_show_and_export(file, tmp_path, capsys):
    main(["show", str(file)])
    _, first, second = (line.split() for line in capsys.readouterr().out.splitlines())
    assert first == ["潮", "汐", "main", "completed", "3", "1", "$2.00", "'1234'"]
    assert second[2:8] == ["zero", "failed", "2", "1", "$2.00", "ZeroDivisionError:"]
    main(["export", str(file), "潮\x1b汐", str(tmp_path / "out.html")])
    assert "1234" in (tmp_path / "out.html").read_text()
    with pytest.raises(SystemExit, match="no thread 'other'"):
        main(["export", str(file), "other", str(tmp_path / "out.html")])


def test_a_missing_or_foreign_file_is_explained_and_left_alone(tmp_path):
    with pytest.raises(SystemExit, match="There is no file"):
        main(["show", str(tmp_path / "typo.duckdb")])
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(SystemExit, match=r"notes\.txt"):
        main(["show", str(tmp_path / "notes.txt")])
