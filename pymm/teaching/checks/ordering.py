"""Which accesses are sure to come before which, on any GPU and in any order of execution.

Time ticks at each synchronisation, and an access carries the time at which it was made. Each lane has a
vector clock: for every other lane, the time before which that lane's accesses are behind it. The clock is
kept in three parts, so that the usual cases are cheap: one time for the lane's block (`__syncthreads`), one
for each lane of its warp (`__syncwarp`), and a whole vector for the rest (named barriers, clusters,
mbarriers, and fences with atomics).
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from math import prod

import numpy as np

from pymm.devices.emulator.events import (
    BarrierEvent,
    Blocks,
    Event,
    MbarrierEvent,
    Observer,
    WarpEvent,
)
from pymm.devices.emulator.lanes import WARP, Array
from pymm.devices.emulator.memory import Region
from pymm.teaching.checks.findings import Thread

_END_OF_TIME = 2**31 - 1
_SPARE_VECTORS = 64


class Ordering(Observer):
    """For one launch. A lane's *number* counts from the launch's first lane, not from its batch's."""

    def __init__(self) -> None:
        self.now = 1
        self.first = self.count = 0
        self._batches: list[tuple[int, Blocks]] = []
        self._published: dict[Region, Array] = {}

    def batch_started(self, blocks: Blocks) -> None:
        self.first += self.count
        self.count = len(blocks.indices) * blocks.threads
        self.now += 1
        # Every access to shared memory before this time is behind every lane that can see it.
        self.settled = 0
        self._batches.append((self.first, blocks))
        self._threads, self._cluster = blocks.threads, prod(blocks.cluster)
        # These have one more entry, at -1, which stands for all lanes of earlier batches.
        lanes = np.arange(self.count)
        self._block = np.append(lanes // blocks.threads, -1)
        self._leader = np.append(lanes - lanes % blocks.threads % WARP, -1)  # the first lane of its warp
        self._vectors = {0: np.zeros(self.count + 1, np.int32)}
        self._vector_of = np.zeros(self.count, np.intp)
        self._block_time = np.zeros(len(blocks.indices), np.int32)
        self._warp_time = np.zeros((self.count, WARP), np.int32)
        self._alive = np.full(len(blocks.indices), blocks.threads)
        self._fenced = np.zeros(len(blocks.indices), bool)
        self._phases: dict[Hashable, dict[int, Array]] = defaultdict(dict)
        for region in self._published:
            self._published[region] = np.append(self._vectors[0][1:], np.int32(self.now))

    def identify(self, number: int) -> Thread:
        first, blocks = next(each for each in reversed(self._batches) if each[0] <= number)
        return Thread(*blocks.identify(number - first))

    def same_warp(self, numbers: Array, lanes: Array) -> Array:
        same: Array = self._leader[np.maximum(numbers - self.first, -1)] == self._leader[lanes]
        return same

    def unordered(self, numbers: Array, times: Array, lanes: Array) -> Array:
        """The indices at which an access by `numbers` at `times` is not sure to be behind `lanes`."""
        others, blocks = np.maximum(numbers - self.first, -1), self._block[lanes]
        in_block = self._block[others] == blocks
        found = np.flatnonzero(
            (others != lanes) & (times > 0) & (times >= in_block * self._block_time[blocks])
        )
        if not len(found):
            return found
        others, times, lanes = others[found], times[found], lanes[found]
        leaders = self._leader[lanes]
        known = (self._leader[others] == leaders) * self._warp_time[lanes, (others - leaders) % WARP]
        for key, chosen in _groups(self._vector_of[lanes]):
            known[chosen] = np.maximum(known[chosen], self._vectors[key][others[chosen]])
        return np.compress(times >= known, found)

    def exited(self, event: Event) -> None:
        self._alive -= np.bincount(self._block[event.lanes], minlength=len(self._alive))

    def barrier_released(self, event: BarrierEvent) -> None:
        self.now += 1
        blocks = self._block[event.lanes]
        arrived = np.bincount(blocks, minlength=len(self._alive))
        whole = (arrived == self._alive) & (arrived > 0)
        self._block_time[whole] = self.now
        if self._cluster == 1:
            self.settled = int(self._block_time.min(where=self._alive > 0, initial=_END_OF_TIME))
        if event.barrier is None:
            self._meet(event.lanes, blocks // self._cluster)
        elif len(self._vectors) > 1 or not whole[blocks].all():
            self._meet(event.lanes, blocks)

    def warp_synchronized(self, event: WarpEvent) -> None:
        if event.site.opcode.startswith("bar"):  # a shuffle or a vote does not order memory
            self.join_warps(event.lanes, event.members)

    def instruction(self, event: Event) -> None:
        if event.site.opcode.startswith(("membar", "fence", "wgmma.wait_group")):
            if event.site.opcode.startswith("wgmma"):
                self.join_warps(event.lanes)  # the tensor cores have finished reading for the whole warp
            else:
                self.fence(event.lanes)

    def mbarrier(self, event: MbarrierEvent) -> None:
        self.now += 1
        phases = self._phases[event.barrier]
        if event.action == "wait":
            self._learn(event.lanes, phases.get(event.phase))
        else:
            phases.pop(event.phase - 2, None)
            so_far = phases.get(event.phase, phases.get(event.phase - 1, self._vectors[0]))
            phases[event.phase] = np.maximum(so_far, self._clock(event.lanes))

    def join_warps(self, lanes: Array, members: Array | None = None) -> None:
        """Each lane meets those of its warp that `members` has a bit for: by default, all."""
        self.now += 1
        leaders = self._leader[lanes]
        if members is None or (members == 2**WARP - 1).all():
            self._warp_time[lanes] = self.now
        else:
            for mask, chosen in _groups(members):
                starts = np.flatnonzero(np.diff(leaders[chosen], prepend=-1))
                joined = np.maximum.reduceat(self._warp_time[lanes[chosen]], starts)
                joined[:, mask >> np.arange(WARP) & 1 == 1] = self.now
                self._warp_time[lanes[chosen]] = np.repeat(
                    joined, np.diff(starts, append=len(chosen)), axis=0
                )
        keys = self._vector_of[lanes]
        mixed = leaders[1:][(leaders[1:] == leaders[:-1]) & (keys[1:] != keys[:-1])]
        if len(mixed):
            chosen = np.flatnonzero(np.isin(leaders, mixed))
            self._meet(lanes[chosen], leaders[chosen])

    def fence(self, lanes: Array) -> None:
        self._fenced[self._block[lanes]] = True

    def publish(self, region: Region, lanes: Array) -> None:
        """An atomic write after a fence hands on what is behind it. A whole array counts as one flag."""
        if len(lanes := lanes[self._fenced[self._block[lanes]]]):
            self.now += 1
            self._published[region] = np.maximum(self._published.get(region, 0), self._clock(lanes))

    def acquire(self, region: Region, lanes: Array) -> None:
        self._learn(lanes, self._published.get(region))

    def _meet(self, lanes: Array, groups: Array) -> None:
        for _, chosen in _groups(groups):
            self._vector_of[lanes[chosen]] = self._keep(self._clock(lanes[chosen]))

    def _clock(self, lanes: Array) -> Array:
        """Everything that is behind any of `lanes`, as one vector."""
        clock: Array = np.max([self._vectors[key] for key in set(self._vector_of[lanes].tolist())], axis=0)
        by_block = clock[:-1].reshape(-1, self._threads)
        blocks = np.unique(self._block[lanes])
        by_block[blocks] = np.maximum(by_block[blocks], self._block_time[blocks, np.newaxis])
        neighbours = np.minimum(self._leader[lanes, np.newaxis] + np.arange(WARP), self.count - 1)
        inside = self._leader[neighbours] == self._leader[lanes, np.newaxis]
        np.maximum.at(clock, neighbours.ravel(), (self._warp_time[lanes] * inside).ravel())
        clock[lanes] = self.now
        return clock

    def _learn(self, lanes: Array, clock: Array | None) -> None:
        if clock is not None:
            for key, chosen in _groups(self._vector_of[lanes]):
                self._vector_of[lanes[chosen]] = self._keep(np.maximum(self._vectors[key], clock))

    def _keep(self, vector: Array) -> int:
        key = next(reversed(self._vectors)) + 1
        if key % _SPARE_VECTORS == 0:
            used = {0, *np.unique(self._vector_of).tolist()}
            self._vectors = {each: kept for each, kept in self._vectors.items() if each in used}
        self._vectors[key] = vector
        return key


def _groups(values: Array) -> Iterator[tuple[int, Array]]:
    """Each value, and the indices that hold it."""
    if (values == values[0]).all():
        yield int(values[0]), np.arange(len(values))
    else:
        for value in np.unique(values).tolist():
            yield value, np.flatnonzero(values == value)
