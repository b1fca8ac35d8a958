"""Independent jobs, which are divided among the team and are not done twice."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import joblib

from gspen.errors import InputError
from gspen.work.journal import Journal, journal
from gspen.work.team import alone, team

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def begin(data: Callable[[], object]) -> None:
    """Before any job: check that the checkpoint and the other processes have the same data."""
    if journal().folder is None and team().size == 1:
        return
    if len(set(digests := team().gather(joblib.hash(data(), "sha1")))) > 1:
        raise InputError("the processes have different data; give each the same files")
    team().resumed = team().leaders(lambda: journal().begin(digests[0]))


def start(
    name: object, job: Callable[[Item], Outcome], items: Sequence[Item], kinds: Iterable[type] = ()
) -> Callable[[], list[Outcome]]:
    """Do this process's share now. The function that is returned waits for the others'.

    `name` tells these jobs from all others of the run; with None they are not saved. `kinds` are
    the dataclasses that outcomes hold.
    """
    crew, book, places = team(), Journal() if name is None else journal(), range(len(items))
    saved = {at: found for at in places if (found := book.get((name, at), kinds)) is not None}
    if name is not None and crew.resumed:  # Only then, as asking makes all wait for the slowest.
        saved = crew.gather(saved)[0]
    own: dict[int, Outcome] = {}
    fault = None
    try:
        with alone():
            for at in crew.deal([at for at in places if at not in saved]):
                own[at] = job(items[at])
                book.put((name, at), own[at])
    except InputError as error:
        if crew.size == 1:
            raise
        fault = error  # All must hear of it, at their next meeting.

    def report() -> dict[int, Outcome]:
        if fault is not None:
            raise fault
        return own

    def finish() -> list[Outcome]:
        outcomes = dict(saved)
        for part in crew.agree(report):
            outcomes |= part
        for at in outcomes.keys() - saved.keys() - own.keys():
            book.put((name, at), outcomes[at])
        return [outcomes[at] for at in places]

    return finish


def each(
    name: object, job: Callable[[Item], Outcome], items: Sequence[Item], kinds: Iterable[type] = ()
) -> list[Outcome]:
    return start(name, job, items, kinds)()
