"""Threads that copy host memory, since one core moves only a fraction of what the link to a GPU can.

They take turns at Python's lock, so each does as little as it can around numpy's copy, which needs no lock.
"""

import os
import threading
from queue import SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

Host = NDArray[Any]
Outcome = SimpleQueue[Exception | None]

_MOST_THREADS = 14


def thread_count() -> int:
    """One core is left for the thread that talks to the device."""
    return min(max(len(os.sched_getaffinity(0)) - 1, 2), _MOST_THREADS)


class Copier:
    """One thread. It makes its copies in the order they came."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[tuple[Host, Host, Outcome]] = SimpleQueue()
        threading.Thread(target=self._work, name="pymm copier", daemon=True).start()

    def start(self, target: Host, source: Host) -> Outcome:
        outcome = Outcome()
        self._jobs.put((target, source, outcome))
        return outcome

    def finish_all(self) -> None:
        self.start(np.empty(0), np.empty(0)).get()

    def _work(self) -> None:
        while True:
            target, source, outcome = self._jobs.get()
            failure = None
            try:
                np.copyto(target, source)
            except Exception as error:
                failure = error
            del target, source  # the caller may free its array as soon as it hears
            outcome.put(failure)
