"""Real PostgreSQL and Redis servers on loopback, and fixtures that give a new, empty store of each kind.

To use them in another folder, import `postgres_server`, `redis_server` and the fixtures you need in its conftest.py.
"""

import glob
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

SERVERS = ["postgres", "redis"]
DURABLE = ["duckdb", "sqlite", *SERVERS]
KINDS = ["memory", *DURABLE]
PASSWORD = "Zq7/Xv9@Wk3:Jm5#Yt1%"


def reserve():
    """A socket that keeps a loopback port from being given out, and refuses connections until a server listens."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def eventually(condition, what, patience=60):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, f"Gave up waiting for {what}."
        time.sleep(0.02)


class Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="procnb-server-"))  # pytest's own is closed to other users
        self.owner = {}
        self.numbers = itertools.count(1)
        self._holder, self._process = reserve(), None
        self.port = self._holder.getsockname()[1]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        self._holder.close()
        shutil.rmtree(self.folder)

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self._process = subprocess.Popen(self.command, stdout=output, stderr=output, cwd=self.folder, **self.owner)
        eventually(lambda: self._process.poll() is not None or self.answers(), "the server to start")
        assert self._process.poll() is None, log.read_text()

    def stop(self):
        self._process.send_signal(self.stop_signal)
        self._process.wait()

    @contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()


class Postgres(Server):
    stop_signal = signal.SIGINT  # it cuts off clients and rolls back their transactions

    def __init__(self, fsync="off"):
        self.client = pytest.importorskip("psycopg", reason='Needs pip install "psycopg[binary]".')
        folders = [*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]]
        initdb = shutil.which("initdb", path=os.pathsep.join(folders))
        if initdb is None:
            pytest.skip("PostgreSQL's server is not installed (apt-get install postgresql).")
        super().__init__()
        if os.geteuid() == 0:  # it refuses to run as root
            import pwd

            users = {user.pw_name: user for user in pwd.getpwall()}
            user = users.get("postgres") or users["nobody"]
            self.owner = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            os.chown(self.folder, user.pw_uid, user.pw_gid)
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        # In the C locale, lower() knows only ASCII: the hardest case for a search.
        options = "-D data -U ada --pwfile password --auth scram-sha-256 -E UTF8 --locale C --no-sync"
        subprocess.run([initdb, *options.split()], check=True, capture_output=True, cwd=self.folder, **self.owner)
        options = f"-D data -h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync={fsync}"
        self.command = [Path(initdb).resolve().with_name("postgres"), *options.split()]

    def url(self, database="postgres"):
        return f"postgresql://ada:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}"

    def connect(self, url):
        return self.client.connect(url, autocommit=True)

    def answers(self):
        try:
            self.connect(self.url()).close()
        except self.client.OperationalError:
            return False
        return True

    def new_location(self):
        """A schema is made much faster than a database."""
        schema = f"s{next(self.numbers)}"
        with self.connect(self.url()) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url()}?options=-csearch_path%3D{schema}"


class Redis(Server):
    stop_signal = signal.SIGKILL  # with the settings that docs/stores.md gives, even this loses nothing

    def __init__(self, persistence="--appendonly yes --appendfsync always"):
        self.client = pytest.importorskip("redis", reason="Needs pip install redis.")
        program = shutil.which("redis-server")
        if program is None:
            pytest.skip("Redis's server is not installed (apt-get install redis-server).")
        super().__init__()
        options = f"--bind 127.0.0.1 --port {self.port} --databases 2000 --requirepass {PASSWORD} {persistence}"
        self.command = [program, *options.split(), "--save", ""]

    def url(self, database=0):
        return f"redis://:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/{database}"

    def connect(self, url):
        return self.client.Redis.from_url(url, decode_responses=True)

    def answers(self):
        try:
            with self.connect(self.url()) as connection:
                return connection.dbsize() >= 0
        except self.client.ConnectionError:
            return False

    def new_location(self):
        return self.url(next(self.numbers))


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as started:
        yield started


@pytest.fixture(scope="session")
def redis_server():
    with Redis() as started:
        yield started


def make_location(kind, request):
    if kind in SERVERS:
        return request.getfixturevalue(f"{kind}_server").new_location()
    if kind == "memory":
        return None
    path = request.getfixturevalue("tmp_path_factory").mktemp(kind) / f"{secrets.token_hex(4)}.{kind}"
    return f"sqlite:///{path}" if kind == "sqlite" else str(path)


def with_option(url, option):
    return f"{url}{'&' if '?' in url else '?'}{option}"


@pytest.fixture(params=KINDS)
def location(request):
    """What to give `Timeline` for an empty store, once for each kind."""
    return make_location(request.param, request)


@pytest.fixture(params=DURABLE)
def durable_location(request):
    """The same, without memory."""
    return make_location(request.param, request)


@pytest.fixture(params=KINDS)
def new_location(request):
    """A function that gives another empty store of one kind at each call."""
    if request.param in SERVERS:
        request.getfixturevalue(f"{request.param}_server")
    return lambda: make_location(request.param, request)


@pytest.fixture(params=SERVERS)
def server(request):
    return request.getfixturevalue(f"{request.param}_server")
