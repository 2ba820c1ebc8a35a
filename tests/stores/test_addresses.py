"""URLs, right and wrong. Every address here is a loopback port that the test holds."""

import logging
import re
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import pytest

from procnb import Timeline, TimelineError
from tests.stores.servers import PASSWORD, Redis, reserve, with_option

ENCODED = quote(PASSWORD, safe="")
SCHEMES = ["postgresql", "postgres", "redis", "rediss"]


def assert_no_password(error, *texts):
    """Not even a piece of it, in the error or in any that is chained to it, shown or not."""
    seen, errors = list(texts), [error]
    for each in errors:
        if each is not None:
            seen += str(each), repr(each), repr(vars(each))
            errors += each.__cause__, each.__context__
    for piece in re.findall(r"\w+", PASSWORD):
        assert piece.lower() not in " ".join(seen).lower()


@pytest.fixture
def closed(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    with reserve() as holder:
        yield f"127.0.0.1:{holder.getsockname()[1]}"


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("form", ["ada:{p}@{host}/0", "{p}@{host}/0", "{host}/0?password={p}", "{host}?%70assword={p}"])
def test_a_wrong_address_is_named_without_its_password(closed, scheme, form, caplog):
    with pytest.raises(TimelineError, match=f"{scheme}://{closed}.*refused.*Check") as caught:
        Timeline(f"{scheme}://" + form.format(p=ENCODED, host=closed))
    assert_no_password(caught.value, caplog.text)


@pytest.mark.parametrize("scheme", ["postgresql", "redis"])
@pytest.mark.parametrize(
    "form",
    [
        "{s}://ada:Zq7/Xv9@{host}/0",
        "{s}://ada:123/Xv9@{host}/0",
        "{s}://ada:Zq7@Xv9@{host}/0",
        "{s}://ada:Zq7?Xv9@{host}/0",
        "{s}://ada:Zq7#Xv9@{host}/0",
        "{s}://ada:Zq7\0Xv9@{host}/0",
        "{s}://ada:Zq7\ud800@{host}/0",
        "{s}://ada:Zq7",
        "{s}://ada:Zq7@[{host}/0",
        "{s}://{host}?password=Zq7@Xv9",
        "{s}://{host}/0?password=Zq7&Xv9",
        "{s}://{host}/0?password=Zq7&Xv9=Wk3",
        "{s}://{host}/0&password=Zq7",
        "{s}://{host}/0?pasword=Zq7",
        "{s}://{host}/0?timeout=Zq7",
        "{s}+driver://ada:Zq7@{host}/0",
        "{s}:/ada:Zq7@{host}/0",
        "{s}//ada:Zq7@{host}/0",
        " {s}://ada:Zq7@{host}/0",
        "'{s}://ada:Zq7@{host}/0'",
        "jdbc:{s}://{host}/0?password=Zq7",
        "ada:Zq7@{host}/0",
        "user=ada password=Zq7",
        "sqlite://ada:Zq7@{host}/0",
    ],
)
def test_a_malformed_url_is_refused_and_not_quoted(closed, scheme, form, caplog, tmp_path):
    with pytest.raises(ValueError) as caught:
        Timeline(form.format(s=scheme, host=closed))
    assert_no_password(caught.value, caplog.text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scheme", ["postgresql", "redis"])
@pytest.mark.parametrize("password", ["Zq7%zzXv9", "Zq7%00Xv9", "Zq7%ffXv9", "Zq7 Xv9", "Zq7[Xv9]", "Zq7℀Xv9"])
def test_a_password_that_the_client_may_dislike_is_not_quoted(closed, scheme, password, caplog):
    with pytest.raises((ValueError, TimelineError)) as caught:
        Timeline(f"{scheme}://ada:{password}@{closed}/0")
    assert_no_password(caught.value, caplog.text)


@pytest.mark.parametrize("wrap", [Path, str.encode, lambda url: {"url": url}])
def test_a_url_that_is_not_a_str_is_not_quoted(closed, wrap):
    with pytest.raises((TypeError, ValueError)) as caught:
        Timeline(wrap(f"redis://:Zq7@{closed}/0"))
    assert_no_password(caught.value)


@pytest.mark.parametrize("scheme", ["postgresql", "redis"])
def test_a_port_that_never_answers_is_given_up(scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(TimelineError, match=r"(?i)timeout"):
        Timeline(f"{scheme}://127.0.0.1:{silent.getsockname()[1]}/0?timeout=0.2")


def test_a_right_password_works_in_either_place_and_is_not_shown(server, caplog):
    caplog.set_level(logging.DEBUG)
    in_front = server.new_location()
    behind = with_option(in_front.replace(f":{ENCODED}@", "@"), f"password={ENCODED}")
    with Timeline(in_front) as one, Timeline(behind.replace("postgresql:", "POSTGRES:")) as other:
        entry = one.thread("t").save(1)
        assert other.thread("t").latest() == entry
        assert f"127.0.0.1:{server.port}" in repr(one)
        assert_no_password(None, repr(one), repr(other), repr(entry), one._queue.store.name, caplog.text)


def test_a_wrong_password_is_refused_even_while_the_right_one_is_in_use(server):
    location = server.new_location()
    with Timeline(location), pytest.raises(TimelineError, match="password") as caught:
        Timeline(location.replace(ENCODED, ENCODED + "x"))
    assert_no_password(caught.value)


def test_a_password_that_the_server_repeats_is_blanked(postgres_server):
    with pytest.raises(TimelineError, match=r'"\*\*\*"') as caught:
        Timeline(postgres_server.url().replace("ada:", f"{ENCODED}:"))
    assert_no_password(caught.value)


def test_a_login_that_redis_echoes_is_left_out():
    class WithoutAuth(Redis):
        def answers(self):
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

    server = WithoutAuth(persistence="--rename-command AUTH OTHER")
    with server, pytest.raises(TimelineError, match="unknown command") as caught:
        Timeline(server.url().replace(ENCODED, ENCODED * 20))  # so long that the echo is cut short
    assert_no_password(caught.value)


def test_a_redis_database_is_a_number(closed):
    with pytest.raises(ValueError, match="number"):
        Timeline(f"redis://{closed}/timelines")


@pytest.mark.parametrize(
    ("scheme", "library", "line"),
    [("postgresql", "psycopg", 'pip install "psycopg[binary]"'), ("redis", "redis", "pip install redis")],
)
def test_a_missing_client_gives_the_pip_line(closed, scheme, library, line):
    code = f"import sys; sys.modules[{library!r}] = None; import procnb; procnb.Timeline(sys.argv[1])"
    ended = subprocess.run([sys.executable, "-c", code, f"{scheme}://:Zq7@{closed}/0"], capture_output=True, text=True)
    assert ended.stderr.strip().endswith(line)
    assert_no_password(None, ended.stderr)


def test_sqlite_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    name = "it's 潮汐 100%.db"
    Timeline(f"sqlite:///{name}").thread("t").save(1)
    for url in f"sqlite:///{tmp_path}/{name}", f"sqlite:///~/{name}?timeout=5":
        assert Timeline(url).thread("t").latest().data == 1
    assert [path.name for path in tmp_path.iterdir()] == [name]
    for url in "sqlite://", "sqlite:///", "sqlite://x.db", "sqlite:///:memory:", "sqlite:///x.db?mode=ro", "sqlite:x":
        with pytest.raises(ValueError, match="sqlite:///"):
            Timeline(url)
