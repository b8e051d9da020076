"""Moves arrays to or from a device in chunks, through a ring of pinned buffers.

The GPU reaches only pinned memory at full speed, and pinning is slow, so the buffers are kept for good.
Each chunk makes two hops: a copier takes it between the array and a buffer, and the device between the buffer
and its own memory. The calling thread starts both, and keeps many chunks under way.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, product
from math import prod, sqrt
from typing import Protocol, TypeVar

import numpy as np

from pymm.devices.copiers import Copier, Host, Outcome
from pymm.devices.link import Direction, Parcel
from pymm.errors import OutOfMemoryError
from pymm.problem import View, ceil_div, merge_axes, power_of_two_from, round_up

SLOTS, BUFFER_BYTES = 24, 4 * 2**20
_IN_THE_DEVICES_HANDS = 4  # chunks; the copiers may have all the others
_WAKING_BYTES = 2**18  # what a core copies in the time that it takes to set another to work
_CHUNKS_A_THREAD = {"upload": 2, "download": 1}  # with one, the device would idle until the copiers were done
_PAGE = 4096
_PINNED_CHUNK = 32 * 2**20
_MAX_PITCH = 2**31 - 1  # between the rows of one copy

Item = TypeVar("Item")


class Channel(Protocol):
    """The device's side of one slot."""

    def start(self, direction: Direction, pinned: Host, pointer: int, in_turn: bool) -> None:
        """Queue a copy of one run or of rows: behind the kernels if `in_turn`, else beside them."""

    def wait(self) -> None: ...


class Pinner(Protocol):
    def pinned_bytes(self, nbytes: int) -> Host: ...

    def is_pinned(self, host: Host) -> bool: ...


class _Slot:
    def __init__(self, pinner: Pinner, channel: Channel) -> None:
        self._pinner, self.channel = pinner, channel
        self.buffer: Host = np.empty(0, np.uint8)
        self.copying: Outcome | None = None

    def room_for(self, chunk: Host) -> tuple[Host, Host]:
        """The same part of the buffer as bytes, and shaped like the chunk."""
        if len(self.buffer) < chunk.nbytes:
            nbytes = power_of_two_from(chunk.nbytes)
            try:
                self.buffer = self._pinner.pinned_bytes(nbytes)
            except OutOfMemoryError:  # slower memory is better than a result that is half written
                self.buffer = np.empty(nbytes, np.uint8)
        return self.buffer[: chunk.nbytes], np.ndarray(
            chunk.shape, chunk.dtype.newbyteorder("="), self.buffer
        )

    def wait_for_copier(self) -> None:
        copying, self.copying = self.copying, None
        if copying is not None and (failure := copying.get()):
            raise failure


class Ring:
    """For one direction. Callers take turns."""

    def __init__(
        self, direction: Direction, pinner: Pinner, channels: Sequence[Channel], copiers: Sequence[Copier]
    ) -> None:
        self._direction, self._pinner, self._copiers = direction, pinner, copiers
        self._slots = [_Slot(pinner, channel) for channel in channels]
        self._lock, self._at_rest = threading.Lock(), True

    def move(self, parcels: Sequence[Parcel], in_turn: bool, stopped: Callable[[], bool] = bool) -> None:
        """On return, even by an error, nothing touches the host arrays any more.

        Only an upload `in_turn` with the kernels may still be on its way to the device.
        """
        direct: list[Parcel] = []
        staged: list[Parcel] = []
        for host, pointer in parcels:
            host = _with_fewest_axes(host)
            reachable = self._pinner.is_pinned(host) and _has_plain_rows(host)
            (direct if reachable else staged).append(Parcel(host, pointer))
        with self._lock:
            if not self._at_rest:  # a second Ctrl-C cut the last tidying short
                self._come_to_rest()
            try:
                self._at_rest = False
                if direct:
                    self._move_directly(_chunks(direct, _PINNED_CHUNK, stopped), in_turn)
                if staged:
                    self._move_staged(staged, in_turn, stopped)
                self._at_rest = True
            finally:
                if not self._at_rest:
                    self._come_to_rest()

    def _move_directly(self, chunks: Iterator[Parcel], in_turn: bool) -> None:
        pair = self._slots[:2]
        for (chunk, pointer), slot in zip(chunks, cycle(pair)):
            slot.channel.wait()
            slot.channel.start(self._direction, chunk, pointer, in_turn)
        for slot in pair:
            slot.channel.wait()

    def _move_staged(self, parcels: list[Parcel], in_turn: bool, stopped: Callable[[], bool]) -> None:
        # Each further thread saves less, but costs as much to wake. So the best count is a square root.
        nbytes, rounds = sum(host.nbytes for host, _ in parcels), _CHUNKS_A_THREAD[self._direction]
        copiers = self._copiers[: max(round(sqrt(nbytes / (rounds * _WAKING_BYTES))), 1)]
        chunk_bytes = min(round_up(ceil_div(nbytes, rounds * len(copiers)), _PAGE), BUFFER_BYTES)
        jobs = zip(_chunks(parcels, chunk_bytes, stopped), cycle(self._slots), cycle(copiers))
        if self._direction == "upload":
            self._upload(jobs, in_turn)
        else:
            self._download(jobs, in_turn)

    def _upload(self, jobs: Iterator[tuple[Parcel, _Slot, Copier]], in_turn: bool) -> None:
        def fill() -> Iterator[tuple[_Slot, Host, int]]:
            for (chunk, pointer), slot, copier in jobs:
                slot.channel.wait()
                pinned, staged = slot.room_for(chunk)
                slot.copying = copier.start(staged, chunk)
                yield slot, pinned, pointer

        for slot, pinned, pointer in _running_ahead(fill(), len(self._slots) - _IN_THE_DEVICES_HANDS):
            slot.wait_for_copier()
            slot.channel.start("upload", pinned, pointer, in_turn)
        for slot in () if in_turn else self._slots:
            slot.channel.wait()

    def _download(self, jobs: Iterator[tuple[Parcel, _Slot, Copier]], in_turn: bool) -> None:
        def fetch() -> Iterator[tuple[_Slot, Copier, Host, Host]]:
            for (chunk, pointer), slot, copier in jobs:
                slot.wait_for_copier()
                pinned, staged = slot.room_for(chunk)
                slot.channel.start("download", pinned, pointer, in_turn)
                yield slot, copier, chunk, staged

        for slot, copier, chunk, staged in _running_ahead(fetch(), _IN_THE_DEVICES_HANDS):
            slot.channel.wait()
            slot.copying = copier.start(chunk, staged)
        for slot in self._slots:
            slot.wait_for_copier()

    def _come_to_rest(self) -> None:
        for copier in self._copiers:
            copier.finish_all()
        for slot in self._slots:
            slot.copying = None
            slot.channel.wait()
        self._at_rest = True


def _running_ahead(items: Iterator[Item], lead: int) -> Iterator[Item]:
    """The same items, each given only once `lead` of them have been drawn and not yet given."""
    drawn: deque[Item] = deque()
    for item in items:
        drawn.append(item)
        if len(drawn) == lead:
            yield drawn.popleft()
    yield from drawn


def _chunks(parcels: list[Parcel], most_bytes: int, stopped: Callable[[], bool]) -> Iterator[Parcel]:
    """Runs of entries along one axis, each with all that the later axes hold."""
    for host, pointer in parcels:
        most = max(most_bytes // host.itemsize, 1)
        axis = next(axis for axis in range(host.ndim) if prod(host.shape[axis + 1 :]) <= most)
        run = most // max(prod(host.shape[axis + 1 :]), 1)
        for outer in product(*map(range, host.shape[:axis])) if host.size else ():
            line = host[outer]
            for first in range(0, len(line), run):
                if stopped():
                    return
                chunk = line[first : first + run]
                yield Parcel(chunk, pointer)
                pointer += chunk.nbytes


def _with_fewest_axes(host: Host) -> Host:
    if host.flags.c_contiguous:
        return host.reshape(-1)
    return host.reshape(merge_axes([View(0, 0, host.shape, host.strides, host.dtype)], keep=0)[0].shape)


def _has_plain_rows(host: Host) -> bool:
    """Whether the device could copy it as it is."""
    if host.ndim > 2 or host.strides[-1] != host.itemsize or not host.dtype.isnative:
        return False
    return host.ndim == 1 or host.shape[1] * host.itemsize <= host.strides[0] <= _MAX_PITCH
