"""Runs played on this machine, side by side, so that no core waits for a round's last client."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fadeline.errors import FadelineError
from fadeline.scenario.run_spec import RunSpec
from fadeline.simulation.run import backend_for, turns
from fadeline.store.runs import RunFolder
from fadeline.store.state import RunState
from fadeline.traits import Trait
from fadeline.usercode.sources import describe_failure

if TYPE_CHECKING:
    from fadeline.training.backends import Backend

SAVE_EVERY_S = 15.0


@dataclass(eq=False)
class Run:
    """A run that is under way."""

    spec: RunSpec
    folder: RunFolder
    state: RunState
    saved_at: float = field(default_factory=time.monotonic)
    ended: bool = False
    error: FadelineError | None = None


Todo = Iterable[tuple[RunSpec, RunFolder]]


def play_locally(todo: Todo) -> Generator[Run, None, None]:
    """With workers of its own."""
    todo = list(todo)
    with backend_for(todo[0][0]) as backend:
        yield from play_on(backend, todo)


def play_on(backend: "Backend | None", todo: Todo) -> Generator[Run, None, None]:
    """Yield a run between its rounds, and once more when it has ended.

    The workers serve jobs in order, so the runs take turns in that order, and each waits only for jobs already due.
    A run with a state for each client starts alone, since only one such state is known to fit in memory.
    """
    queue, going = deque(todo), deque[tuple[Run, Iterator[bool]]]()
    while queue or going:
        while queue and len(going) < (
            2 * backend.lanes if backend and Trait.KEEPS_CLIENT_STATE not in queue[0][0].traits else 1
        ):
            spec, folder = queue.popleft()
            run = Run(spec, folder, folder.load())
            going.append((run, turns(spec, run.state, backend)))
        run, steps = going.popleft()
        while is_between_rounds := _advance(run, steps):
            yield run
        if is_between_rounds is None:
            yield run
        else:
            going.append((run, steps))


def _advance(run: Run, steps: Iterator[bool]) -> bool | None:
    """None once the run has ended. One run's failure must not stop the others."""
    try:
        turn = next(steps, None)
    except Exception as error:
        turn, run.error = None, error if isinstance(error, FadelineError) else FadelineError(describe_failure(error))
    run.ended = turn is None
    return turn
