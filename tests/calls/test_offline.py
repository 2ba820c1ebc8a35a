"""A replay sends no request, and waits for no loop that cannot answer."""

import asyncio
import shutil
import socket
import ssl
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import aiohttp
import boto3
import botocore.config
import httpx
import httpx2
import pytest
import requests

import procnb
from procnb.runtime import loops
from procnb.testing import replay
from tests.calls.conftest import asker, said
from tests.calls.server import counting_server
from tests.calls.test_clients import only
from tests.stores.servers import Redis


class Shop(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append(self.client_address)
        self.send_response(302 if "?to=" in self.path else 200)
        self.send_header("Location", self.path.partition("?to=")[2])
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with counting_server() as server:
        server.RequestHandlerClass = Shop
        yield server


def on_the_loop(work):
    return asyncio.run_coroutine_threadsafe(work(), loops.background()).result()


def with_boto3(url):
    keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "region_name": "us-east-1"}
    config = botocore.config.Config(s3={"addressing_style": "path"})
    client = boto3.client("s3", endpoint_url=url, config=config, **keys)
    return lambda: client.get_object(Bucket="shop", Key="stock")["Body"].read(), client.close


def with_aiohttp(url):
    async def opened():
        return aiohttp.ClientSession()

    async def get():
        async with session.get(url) as response:
            await response.read()

    session = on_the_loop(opened)
    return get, lambda: on_the_loop(session.close)


def with_a_socket(url):
    def get():
        with socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2]))) as connection:
            connection.sendall(f"GET / HTTP/1.1\r\nHost: {url[7:]}\r\n\r\n".encode())
            connection.recv(4096)

    return get, int


def with_a_client(make):
    def opened(url):
        client = make()
        return lambda: client.get(url), getattr(client, "close", lambda: on_the_loop(client.aclose))

    return opened


CLIENTS = {
    "httpx": with_a_client(httpx.Client),
    "async httpx": with_a_client(httpx.AsyncClient),
    "httpx2": with_a_client(httpx2.Client),
    "requests": with_a_client(requests.Session),
    "urllib": lambda url: (lambda: urllib.request.build_opener().open(url).close(), int),
    "aiohttp": with_aiohttp,
    "boto3": with_boto3,
    "socket": with_a_socket,
}


def shrugging(get):
    async def step():
        try:
            if asyncio.iscoroutine(got := get()):
                await got
        except BaseException:
            pass

    return only(step)


@pytest.mark.parametrize("library", CLIENTS)
def test_a_request_fails_before_it_is_sent_unless_its_host_is_allowed(shop, library):
    get, close = CLIENTS[library](shop.url)
    run = (flow := shrugging(get)).run()
    for allow in ((), "example.invalid", "127.0.0.1:1"):
        with pytest.raises(AssertionError, match=rf"Step 'only' sends GET {shop.url}.*allow="):
            replay(flow, run, allow=allow)
    assert shop.count == 1
    for allow in ("127.0.0.1", [shop.url[7:]]):
        replay(flow, run, allow=allow)
    flow.run()
    close()
    assert shop.count == 4


REQUEST = b"GET /stock HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


@pytest.fixture(params=["http", "https"])
def line(request, tmp_path):
    """A server for one connection. `heard` is all that it got, once the client has hung up."""
    served = trusting = None
    if request.param == "https":
        if not shutil.which("openssl"):
            pytest.skip("It needs openssl to make a certificate.")
        pem = tmp_path / "shop.pem"
        options = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -subj /CN=shop"
        options += " -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(["openssl", *options.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
        (served := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(pem)
        trusting = ssl.create_default_context(cafile=pem)

    def hear():
        connection, heard = listening.accept()[0], b""
        with served.wrap_socket(connection, server_side=True) if served else connection as peer, suppress(OSError):
            while data := peer.recv(4096):
                heard += data
                peer.sendall(b"ok")
        return heard

    with socket.create_server(("127.0.0.1", 0)) as listening, ThreadPoolExecutor(1) as pool:
        yield SimpleNamespace(
            scheme=request.param, address=listening.getsockname(), tls=trusting, heard=pool.submit(hear)
        )


def connected(line):
    plain = socket.create_connection(line.address)
    return line.tls.wrap_socket(plain, server_hostname=line.address[0]) if line.tls else plain


def through_a_socket(line):
    connection = connected(line)
    return lambda: (connection.sendall(REQUEST), connection.recv(2)), connection.close


def through_a_buffer(line):
    with connected(line) as connection:
        file = connection.makefile("rwb")
    return lambda: (file.write(REQUEST), file.flush(), file.read(2)), file.close


def through_a_transport(write):
    def opened(line):
        reader, writer = on_the_loop(lambda: asyncio.open_connection(*line.address, ssl=line.tls))

        async def get():
            write(writer)
            await reader.readexactly(2)

        async def close():
            writer.close()
            await writer.wait_closed()

        return get, lambda: on_the_loop(close)

    return opened


WRITERS = {
    "socket": through_a_socket,
    "buffer": through_a_buffer,
    "write": through_a_transport(lambda writer: writer.write(REQUEST)),
    "writelines": through_a_transport(lambda writer: writer.writelines([REQUEST[:2], REQUEST[2:]])),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_request_on_an_open_connection_is_stopped_and_not_sent_later(line, writer):
    get, close = WRITERS[writer](line)
    try:
        run = (flow := shrugging(get)).run()
        replay(flow, run, allow="127.0.0.1")
        with pytest.raises(AssertionError, match=rf"sends GET {line.scheme}://127\.0\.0\.1/stock"):
            replay(flow, run)
    finally:
        with suppress(OSError):
            close()
    assert line.heard.result(30) == REQUEST * 2


@pytest.mark.parametrize("library", ["httpx", "requests", "aiohttp"])
def test_an_allowed_host_cannot_redirect_to_another(shop, library):
    with counting_server() as other:
        other.RequestHandlerClass = Shop
        make = with_a_client(lambda: httpx.Client(follow_redirects=True)) if library == "httpx" else CLIENTS[library]
        get, close = make(f"{shop.url}/?to={other.url}/")
        with pytest.raises(AssertionError, match=other.url):
            replay(shrugging(get), only(lambda: None).run(), allow=shop.url[7:])
        close()
        assert (shop.count, other.count) == (1, 0)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("place", ["thread", "guard", "inner run"])
def test_all_that_a_flow_starts_is_offline(shop, place):
    def get():
        return requests.get(f"{shop.url}/stock?key=private").ok

    def in_a_thread():
        (thread := threading.Thread(target=get)).start()
        thread.join()

    flow = {
        "thread": only(in_a_thread),
        "guard": only(lambda: None, can_activate=lambda: get()),
        "inner run": only(lambda: only(get).run().status),
    }[place]
    run, count = flow.run(), shop.count
    with pytest.raises(AssertionError, match=f"sends GET {shop.url}/stock, which"):
        replay(flow, run)
    assert shop.count == count > 0


def test_other_code_and_other_runs_go_on_during_a_replay(shop):
    began, done = Future(), Future()

    def elsewhere():
        began.result()
        with Redis() as redis, procnb.Timeline(redis.new_location()) as timeline:
            done.set_result(
                [requests.get(shop.url).ok, only(lambda: httpx.get(shop.url).is_success).run(timeline=timeline).result]
            )

    threading.Thread(target=elsewhere).start()
    replay(only(lambda: began.set_result(None) or done.result()), only(lambda: [True, True]).run())
    assert shop.count == 2


def test_a_step_may_use_a_store_of_procnbs():
    with Redis() as redis, procnb.Timeline(redis.new_location()) as timeline:
        flow = only(lambda: only(lambda: 7).run(timeline=timeline).result)
        assert replay(flow, flow.run(timeline=timeline)).result == 7


def test_an_allowed_host_gets_no_model_call(server):
    def flow_of(text):
        return only(lambda: said(asker(server.url)(text)))

    replay(flow_of("a"), run := flow_of("a").run(), allow="127.0.0.1")
    with pytest.raises(AssertionError, match="differs from the recorded one"):
        replay(flow_of("b"), run, allow="127.0.0.1")
    assert server.count == 1


def test_allow_takes_hosts():
    flow = only(lambda: None)
    with pytest.raises(ValueError, match="allow takes hosts"):
        replay(flow, flow.run(), allow="http://localhost/")
    with pytest.raises(TypeError, match="allow takes a list"):
        replay(flow, flow.run(), allow=True)


WITH_AN_OPEN_SESSION = '''
import asyncio, sys
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from procnb import Process, testing

SERVER = """
import time
from mcp.server.mcpserver import MCPServer
server = MCPServer("clock")
@server.tool()
def now() -> float:
    return time.time()
server.run()
"""

async def main():
    parameters = StdioServerParameters(command=sys.executable, args=["-c", SERVER])
    async with stdio_client(parameters) as pipes, ClientSession(*pipes) as session:
        await session.initialize()

        async def work():
            [tool] = (await session.list_tools()).tools
            return (await session.call_tool(tool.name, {})).content[0].text

        run = await (flow := Process.of(work)).start()
        print(testing.replay(flow, run).result == run.result != await work())

asyncio.run(main())
'''


def test_an_open_mcp_session_answers_during_a_replay():
    """In a process of its own, since a blocking wait inside a loop patches asyncio."""
    done = subprocess.run([sys.executable, "-c", WITH_AN_OPEN_SESSION], capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.returncode) == ("True\n", 0), done.stderr


@pytest.mark.parametrize("is_async", [True, False])
def test_a_step_that_never_ends_fails_the_replay(is_async):
    never = threading.Event()
    with pytest.raises(AssertionError, match=r"'only' is still running.*timeout="):
        replay(
            only(lambda: asyncio.Event().wait() if is_async else never.wait()), only(lambda: None).run(), timeout=0.1
        )
    never.set()
