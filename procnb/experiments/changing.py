"""Whether a row that has just run is new, changed or the same, and so what is stored of it."""

from __future__ import annotations

from functools import partial

from procnb.experiments.experiment_log import Outcome
from procnb.experiments.rows import Row
from procnb.experiments.stored_rows import StoredRow, tip_of
from procnb.experiments.story import Story
from procnb.runtime.calls.waits import without_blocking


async def compared(row: Row | None, outcome: Outcome, earlier: Outcome | None, version: str) -> Outcome:
    """The earlier outcome if it stands, and else one to store, which has no id. With no `row`, it could not begin."""
    story = row.story(outcome) if row else None
    outcome = outcome._replace(story=story.outline if story else None)
    difference = await _difference(row, story, outcome, earlier) if earlier else None
    if earlier and not difference and (row is None or row.draft.is_held or row.run.branch == earlier.branch):
        return await _unchanged(row, outcome, earlier, version)
    if row:
        row.draft.release()
    if earlier is None or (earlier.status == "paused" and earlier.change == "new"):
        return outcome
    return outcome._replace(change="changed" if difference else "same", difference=difference)


async def _difference(row: Row | None, story: Story | None, outcome: Outcome, earlier: Outcome) -> str | None:
    if not (row and story and earlier.branch and (earlier.is_final or earlier.story)):
        is_same_error = not (row or earlier.branch) and outcome.error == earlier.error
        return None if is_same_error else f"It was {earlier.status} before."
    if earlier.story and story.fits(earlier.story):
        return None
    stored = await without_blocking(partial(StoredRow, row.run.thread, earlier))
    found = await without_blocking(partial(stored.first_difference, story, row.calls().values(), row.call))
    return found or ("An object in it is not the same." if earlier.story else None)


async def _unchanged(row: Row | None, outcome: Outcome, earlier: Outcome, version: str) -> Outcome:
    """Its branch stands. The record is written anew if it is of another version, or of format 2."""
    entry = earlier.entry
    if row and entry is None:
        tip = await without_blocking(partial(tip_of, row.run.thread, earlier.branch))
        entry = tip.row.id if tip else None
    if row and row.draft.is_held:
        row.draft.stand_for(earlier.branch, entry)
    if earlier.version == version and (earlier.story or not outcome.story):
        return earlier
    return earlier._replace(id="", change="same", difference=None, story=outcome.story, entry=entry)
