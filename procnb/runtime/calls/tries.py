"""Work that is tried again inside one attempt, where procnb can know it: a graph's task, and a cancelled job."""

from __future__ import annotations

from typing import Literal, NamedTuple

from procnb.runtime.calls.agent_runs import Task, current_run
from procnb.runtime.calls.jobs import Job, jobs_now


class Try(NamedTuple):
    """Where in its attempt some code runs. In both, the innermost is last."""

    tasks: tuple[Task, ...]
    jobs: tuple[Job, ...]

    def repeats(self, earlier: Try) -> Literal["surely", "perhaps"] | None:
        """A task around this one may be running again only to go on where its subgraph stopped."""
        executions = dict(earlier.tasks)
        again = [task for task in self.tasks if executions.get(task.id, task.execution) != task.execution]
        if again and again[-1] is self.tasks[-1] and again[-1].id == earlier.tasks[-1].id:
            return "surely"
        is_left = any(job.given_up.done() and job not in self.jobs for job in earlier.jobs)
        return "perhaps" if again or is_left else None


def try_now() -> Try:
    return Try(run.tasks() if (run := current_run.get()) else (), jobs_now())
