"""A network that can stall, between a client and a real server."""

import socket
import threading
from contextlib import suppress


class Relay:
    """After `stall(sign)`, the first request that holds `sign` is kept back until `release()`, even if its sender
    has hung up by then. With `reply=True` the request goes through, and its reply is kept back."""

    def __init__(self, port):
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._sign, self._reply = None, False
        self._released, self._answered = threading.Event(), threading.Event()
        self._sockets = [self._listener]
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._released.set()
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def url(self, direct):
        return direct.replace(f":{self._target}/", f":{self.port}/")

    def stall(self, sign, *, reply=False):
        self._sign, self._reply = sign, reply

    def release(self):
        """Let the stalled request through, and wait until the server has answered it."""
        self._released.set()
        assert self._answered.wait(60)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(("127.0.0.1", self._target))
                self._sockets += client, server
                stalled = threading.Event()
                for pump in self._requests, self._replies:
                    threading.Thread(target=pump, args=(client, server, stalled), daemon=True).start()

    def _requests(self, client, server, stalled):
        with suppress(OSError):
            while data := client.recv(1 << 20):
                if self._sign is not None and self._sign in data:
                    self._sign = None
                    stalled.set()
                    if not self._reply:
                        self._released.wait()
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)

    def _replies(self, client, server, stalled):
        with suppress(OSError):
            while data := server.recv(1 << 20):
                if stalled.is_set():
                    self._answered.set()
                    self._released.wait()
                client.sendall(data)
