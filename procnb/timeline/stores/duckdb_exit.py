"""Keeping other threads out of DuckDB while Python ends.

DuckDB lets go of the GIL in a query, and also when a connection is freed, which any thread's garbage collection may do.
A daemon thread that asks for the GIL back after Python has ended aborts the whole process. A forked child
must not free a connection at all: that waits for worker threads which the child does not have.
"""

from __future__ import annotations

import ctypes
import os
import threading
import weakref


class Gate:
    def __init__(self) -> None:
        self._begin()
        if hasattr(os, "register_at_fork"):  # not on Windows
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        for connection in self._open.values():
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
        self._begin()

    def _begin(self) -> None:
        self._open: dict[int, object] = {}
        self._locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
        self._guard = threading.RLock()
        self._sealed = False
        self._unfreed: list[object] = []

    def lock(self) -> threading.RLock:
        """A lock to hold around each use of one connection."""
        with self._guard:
            self._locks.add(lock := threading.RLock())
        return lock

    def opened(self, owner: object, connection: object) -> None:
        self._open[id(owner)] = connection

    def free(self, owner: object, attribute: str) -> None:
        """Drop the owner's connection, or leave it to the system if Python is ending."""
        with self._guard:
            if self._sealed:
                self._unfreed.append(getattr(owner, attribute))
            setattr(owner, attribute, None)
            self._open.pop(id(owner), None)

    def seal(self) -> None:
        """Wait for the threads that are inside. From then on, only the caller's may enter."""
        with self._guard:
            self._sealed, locks = True, list(self._locks)
        for lock in locks:
            lock.acquire()


gate = Gate()
