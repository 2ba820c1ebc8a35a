"""Making sure that a step's `once=` and `approve=` are never skipped quietly."""

from __future__ import annotations

import difflib
import functools
import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import NoReturn

from procnb.errors import FlowWarning, InvalidState
from procnb.providers import Part, asked_in, said_in, tool_names
from procnb.runtime.calls.call import Call
from procnb.runtime.calls.kept import Interruption, Record
from procnb.runtime.calls.ledger import Ledger
from procnb.runtime.trace import Trace, current
from procnb.tracebacks import reason_of

_misfits: dict[str, str] = {}  # by library, why its adapter does not fit


@functools.cache
def adapt_libraries() -> None:
    from procnb import adapters

    adapters.install()


def does_not_fit(library: str, error: Exception) -> None:
    """An adapter could not be put in place. The library may have been imported inside a step."""
    _misfits[library] = f"procnb's adapter does not fit this version of {library} ({reason_of(error)})"
    trace = current.get()
    warning = FlowWarning(f"{_misfits[library]}. Its agents run, but only tools that have @tool are recorded.")
    if trace and trace.host:
        trace.host.warn(warning)
        if trace.guards.names:
            stop(trace, _misfit_error(trace))
    else:
        warnings.warn(warning, stacklevel=1)


def check_adapters(trace: Trace) -> None:
    """Before a step with `once=` or `approve=` starts."""
    if _misfits:
        raise _misfit_error(trace)


def _misfit_error(trace: Trace) -> InvalidState:
    return InvalidState(
        f"Step {trace.step!r} has once= or approve=, which could be skipped: {'; '.join(_misfits.values())}. "
        "Upgrade procnb, or install the library's version that it fits. Or drop the option, and give the tool "
        "@tool(once=True) or a procnb.ask of its own."
    )


def stop(trace: Trace, error: Exception) -> NoReturn:
    """Fail the run from inside a call, in a way that no library catches and no retry repeats."""
    trace.host.fail(trace, error)
    raise Interruption(str(error)) from error


class Oversight:
    """Compares what an attempt's models ask for, and are told, with the tool calls that procnb has seen."""

    def __init__(self, ledger: Ledger) -> None:
        self._trace, self._lock, self._names = ledger.trace, ledger.host.lock, ledger.trace.guards.names
        self._wanted: list[Part] = []  # calls of the named tools in replies, with no result yet
        self._seen, self._answered = Counter[str](), Counter[str]()
        self._offered: set[str] = set()
        self._adapted: set[str] = set()

    def saw(self, name: str) -> None:
        with self._lock:
            self._seen[name] += 1

    def adapted(self, names: Iterable[str]) -> None:
        """An adapter sees every run of these tools. Their library may answer a call itself, as for bad arguments."""
        self._adapted.update(names)

    def offered(self, names: Iterable[str]) -> None:
        """The model can call these."""
        with self._lock:
            misses = self._near_misses(list(names))
        for name, meant in misses:
            self._trace.host.warn(
                FlowWarning(
                    f"{self._option(name)} of step {self._trace.step!r} names {name!r}, but it has no "
                    f"such tool. Did you mean {meant!r}?"
                )
            )

    def check(self, call: Call) -> None:
        """Before a model call is sent."""
        self.offered(tool_names(call.record["request"], call.record.get("format")))
        with self._lock:
            name = self._unseen(call) if self._wanted else None
        if name:
            message = (
                f"The model was given a result of {name}, but procnb saw no such call, so {self._option(name)} could "
                f"not be kept. Put @procnb.tool on the function, name it {name}, and let it answer every call. "
                "Check what it did before you run the step again."
            )
            stop(self._trace, InvalidState(message))

    def read(self, record: Record) -> None:
        """When a model call has ended well."""
        said = said_in(record.get("response"), record.get("encoding"), record.get("format"))
        parts = [part for message in said for part in message.parts]
        results = {part.id for part in parts if part.kind == "result"}
        for part in parts:
            if part.kind == "call" and (name := part.name) and name in self._names:
                if part.id in results:
                    message = (
                        f"The provider ran {name} on its own server, so {self._option(name)} could not be kept. "
                        "Call that tool from your own process, as through an MCP client."
                    )
                    self._trace.host.fail(self._trace, InvalidState(message))
                elif name not in self._adapted:
                    self._wanted.append(part)

    def _option(self, name: str) -> str:
        guards = self._trace.guards
        return " and ".join(
            option for option, names in (("once=", guards.once), ("approve=", guards.approve)) if name in names
        )

    def _near_misses(self, offered: list[str]) -> list[tuple[str, str]]:
        new = [name for name in offered if name not in self._offered and name not in self._names]
        self._offered.update(offered)
        found = []
        for name in sorted(self._names - self._offered - self._seen.keys()) if new else ():
            alike = {_bare(one): one for one in new}
            close = difflib.get_close_matches(_bare(name), alike, n=1, cutoff=0.8)
            close += [one for one in alike if one.endswith(_bare(name))]  # an MCP server's prefix
            found += [(name, alike[close[0]])] if close else []
        return found

    def _unseen(self, call: Call) -> str | None:
        """Only the results after the model's last turn count. Those before it may be another run's."""
        asked = asked_in(call.record["request"], call.record.get("format"))
        for message in takewhile(lambda one: one.role != "assistant", reversed(asked)):
            for result in (part for part in message.parts if part.kind == "result"):
                wanted = next((one for one in self._wanted if _answers(result, one)), None)
                if wanted and (name := wanted.name):
                    self._wanted.remove(wanted)
                    self._answered[name] += 1
                    if self._answered[name] > self._seen[name] and name not in self._adapted:
                        return name
        return None


def _answers(result: Part, call: Part) -> bool:
    """Some formats have no ids, and Ollama's result need not even name its tool."""
    return result.id == call.id or result.name == call.name or (result.id is None and call.id == call.name)


def _bare(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def oversight_of(ledger: Ledger) -> Oversight:
    with ledger.host.lock:
        found: Oversight = ledger.oversight or Oversight(ledger)
        ledger.oversight = found
    return found
