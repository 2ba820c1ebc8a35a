"""A timeline: the threads kept in one place."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from procnb.display import Displayable
from procnb.errors import InvalidState, check_name, check_number, hint
from procnb.masking import known
from procnb.timeline import copies, held_secrets, importing
from procnb.timeline.index import Index
from procnb.timeline.stores.base import Edit
from procnb.timeline.thread import Thread
from procnb.timeline.write_queue import WriteQueue, queue_at

if TYPE_CHECKING:
    import pandas as pd

    from procnb.experiments.experiment import Experiment


@dataclass
class Settings:
    sync: bool
    keep_last: int | None
    prices: dict[str, tuple[float, float]]
    closed: bool = False


def _price(model: str, given: Any) -> tuple[float, float]:
    pair = (given.get("input"), given.get("output")) if isinstance(given, Mapping) else given
    if not (
        isinstance(pair, (tuple, list)) and len(pair) == 2 and all(type(n) in (int, float) and n >= 0 for n in pair)
    ):
        raise ValueError(
            f"The price of {model!r} must be the US dollars for a million tokens of input and of output, "
            f"as in (0.15, 0.6); not {given!r}."
        )
    return pair[0], pair[1]


class Timeline(Displayable):
    """In memory by default; or a DuckDB file's path, `sqlite:///…`, `postgresql://…` or `redis://…`.

    `durability="batch"` has a run's entry on disk within a second; `"sync"`, before the next step starts.
    `keep_last` prunes each branch as it grows. `prices` gives, by model, the US dollars for a million tokens of input
    and of output.
    """

    def __init__(
        self,
        location: str | os.PathLike[str] | None = None,
        *,
        durability: Literal["batch", "sync"] = "batch",
        keep_last: int | None = None,
        prices: Mapping[str, tuple[float, float] | Mapping[str, float]] | None = None,
    ) -> None:
        if durability not in ("batch", "sync"):
            raise ValueError(f"There is no durability {durability!r}. {hint(durability, ('batch', 'sync'), 'choices')}")
        check_number(keep_last, "keep_last", least=1, whole=True, optional=True)
        self._settings = Settings(
            durability == "sync", keep_last, {name: _price(name, one) for name, one in (prices or {}).items()}
        )
        self._queue = queue_at(location)

    def __repr__(self) -> str:
        store = self._queue.store
        return f"<Timeline {store.name if store.durable else 'in memory'}{', closed' if self._settings.closed else ''}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def thread(self, name: str) -> Thread:
        """The thread of that name. It is stored once something is saved in it."""
        self._usable()
        return Thread(self, name)

    def threads(self) -> list[str]:
        """The names of the stored threads, sorted."""
        self.flush()
        return sorted(self._queue.store.heads())

    def experiment(self, name: str) -> Experiment:
        """The stored experiment of that name, as it was last run. It needs no flow code."""
        from procnb.experiments.experiment import read

        return read(self, name)

    def cases(self, threads: Iterable[str | Thread] | str | Thread | None = None) -> pd.DataFrame:
        """Past runs as cases for an experiment: `input`, `output`, `status`, `thread` and `branch`.

        By default they are of every thread but an experiment's. A chat has the lists of its messages and replies.
        """
        from procnb.experiments.cases import past_cases

        return past_cases(self, threads)

    def sql(self, query: str, params: Sequence[Any] | Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Run one SELECT, in DuckDB's dialect, over the views, such as entries, activations and model_calls.

        `context_at(entry_id)` and `data_at(entry_id)` give an entry's context, and all of its data, as JSON.
        """
        self.flush()
        return copies.query(self._queue.store, query, params)

    def import_jsonl(self, path: str | os.PathLike[str], *, thread: str | None = None) -> Thread:
        """Add the thread that `export_jsonl` wrote, under its own name or `thread`. All of it is added, or none."""
        self.flush()
        found = importing.Import(Path(path).expanduser())
        name = found.thread if thread is None else check_name(thread, "A thread's name")

        def edit(index: Index) -> Edit:
            if index.lines:
                raise ValueError(
                    f"This timeline has a thread {name!r}. Import {path} under another name, with thread=."
                )
            vars(index).update(vars(found.index), rev=index.rev, removals=index.removals)
            made = Edit(list(found.rows.values()), (), found.texts, found.calls)
            held_secrets.mark(index, made, known.for_data())
            return made

        self._queue.change(name, edit)
        return self.thread(name)

    def flush(self) -> None:
        """Write every entry that waits. If it raises `TimelineError`, they are kept for the next try."""
        self._usable().flush()

    def compact(self) -> None:
        """Give back the space, and erase the text, of pruned and deleted entries."""
        self.flush()
        self._queue.compact()

    def close(self) -> None:
        """Flush, erase from a file what was removed, and let go of the connection.

        A run that is still alive goes on recording."""
        if not self._settings.closed:
            self._queue.finish()
            self._settings.closed = True
            self._queue.store.close()

    def _usable(self) -> WriteQueue:
        if self._settings.closed:
            raise InvalidState("This timeline is closed. Open it again with Timeline(...).")
        return self._queue
