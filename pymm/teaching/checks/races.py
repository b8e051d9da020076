"""Finds two threads that touch the same bytes, one of them writing, with nothing to put them in order."""

import re
from dataclasses import replace
from functools import cache

from pymm.devices.emulator.events import BarrierEvent, Blocks, MemoryEvent, Observer, Site
from pymm.devices.emulator.lanes import Array
from pymm.devices.emulator.memory import Region
from pymm.teaching.checks.findings import VERBS, Finding, describe
from pymm.teaching.checks.history import Accesses, LastWrites, Log
from pymm.teaching.checks.ordering import Ordering

# What each kind of access races with, besides plain stores.
_RIVALS: dict[str, tuple[str, ...]] = {
    "load": ("atomic",),
    "store": ("load", "atomic", "swap"),
    "atomic": ("load",),
    "swap": (),  # a loop round atomicCAS starts from a plain read, and is right whatever that gives
    "poll": (),  # of a flag
}
_DOING = {"load": "reading", "store": "writing", "atomic": "updating"}
_NOUNS = {"load": "read", "store": "write", "atomic": "atomic update"}
_IN_WARP = (
    " Even the threads of one warp need not run in step, volatile or not; for them __syncwarp() will do."
)
_SET_UP_FIRST = (
    "Let one thread run mbarrier.init, and put a __syncthreads() after it, "
    "or a cluster barrier if other blocks use it."
)


class _History:
    def __init__(self, region: Region) -> None:
        self.writes: LastWrites | None = None
        self.logs = {kind: Log(region.inverted.size) for kind in _RIVALS["store"]}


class Races(Observer):
    def __init__(self, ordering: Ordering, findings: list[Finding]) -> None:
        self._ordering = ordering
        self._findings = findings
        self._histories: dict[tuple[Region, bool], _History] = {}  # a region's mbarriers have their own
        self._sites: list[Site] = []
        self._site_numbers: dict[tuple[int, ...], int] = {}
        self._last_barrier: tuple[int, ...] = ()
        self._reported: set[tuple[int, str]] = set()

    def batch_started(self, blocks: Blocks) -> None:
        self._histories = {key: kept for key, kept in self._histories.items() if key[0].space == "global"}

    def barrier_released(self, event: BarrierEvent) -> None:
        self._last_barrier = event.site.position

    def memory(self, event: MemoryEvent) -> None:
        region, ordering, opcode = event.region, self._ordering, event.site.opcode
        if region.space not in ("shared", "global"):
            return
        if event.kind == "mbarrier":  # its uses race only with setting it up
            self._compare(event, "store" if opcode.startswith("mbarrier.init") else "poll")
            return
        whole_warp = opcode.startswith("wmma")  # which waits for all lanes, and leaves none ahead
        if whole_warp:
            ordering.join_warps(event.lanes)
        kind = _kind_of(event.kind, opcode, region.space)
        self._compare(event, kind)
        if kind not in ("load", "store"):
            self._signal(event)
        if whole_warp:
            ordering.join_warps(event.lanes)

    def _signal(self, event: MemoryEvent) -> None:
        if event.kind != "load":
            if ".release" in event.site.opcode or ".acq_rel" in event.site.opcode:
                self._ordering.fence(event.lanes)
            self._ordering.publish(event.region, event.lanes)
        if event.kind != "store":
            self._ordering.acquire(event.region, event.lanes)

    def _compare(self, event: MemoryEvent, kind: str) -> None:
        ordering, region = self._ordering, event.region
        key = region, event.kind == "mbarrier"
        if (history := self._histories.get(key)) is None:
            history = self._histories[key] = _History(region)
        if (site := self._site_numbers.setdefault(event.site.position, len(self._sites))) == len(self._sites):
            self._sites.append(event.site)
        settled = ordering.settled if region.space == "shared" else 0

        if history.writes and history.writes.latest >= settled:
            self._look(event, site, "store", history.writes.under(event))
        for log in history.logs.values():
            log.forget_before(settled)
        for earlier_kind in _RIVALS[kind]:
            for earlier in history.logs[earlier_kind].under(event, remove=kind == "store"):
                self._look(event, site, "load" if earlier_kind == "load" else "atomic", earlier)

        if kind == "store":
            history.writes = history.writes or LastWrites(region.inverted.size, event.width)
            history.writes.record(event, ordering.first, ordering.now, site)
            self._look(event, site, "store", history.writes.under(event))  # lanes of this very instruction
        elif kind in history.logs:
            history.logs[kind].add(event, ordering.first, ordering.now, site)

    def _look(self, event: MemoryEvent, site: int, earlier_kind: str, earlier: Accesses) -> None:
        if (site, earlier_kind) in self._reported:
            return
        racing = self._ordering.unordered(earlier.numbers, earlier.times, earlier.lanes)
        if len(racing):
            self._reported.add((site, earlier_kind))
            self._findings.append(self._finding(event, earlier_kind, earlier, racing))

    def _finding(self, event: MemoryEvent, earlier_kind: str, earlier: Accesses, racing: Array) -> Finding:
        ordering = self._ordering
        # Name a pair from different warps if there is one: __syncwarp() would not part those.
        apart = ~ordering.same_warp(earlier.numbers[racing], earlier.lanes[racing])
        one = racing[apart.argmax()]
        who, other = (
            ordering.identify(ordering.first + earlier.lanes[one]),
            ordering.identify(earlier.numbers[one]),
        )
        here, there = event.site.location, self._sites[earlier.sites[one]].location
        summary = f"race on {describe(event.region)}"
        place = "on this line" if here == there else f"at line {there.line}"
        if event.kind == "mbarrier":
            rival = f"{other.beside(who)} may still be setting it up {place}"
            detail = f"{who.subject} uses an mbarrier here while {rival}."
            return Finding("race", here, summary, detail, _SET_UP_FIRST, who, there.line, causes=("set-up",))
        detail = (
            f"{who.subject} {VERBS[event.kind]} here while {other.beside(who)} may still be "
            f"{_DOING[earlier_kind]} the same element {place}."
        )
        cure = _cure(earlier_kind, event.kind, one_block=who.block == other.block, one_line=here == there)
        if apart.any():  # then __syncwarp() is no cure for this kernel
            self._findings[:] = [
                replace(each, cure=each.cure.removesuffix(_IN_WARP)) for each in self._findings
            ]
        elif event.kind != earlier_kind:
            cure += _IN_WARP
        hazard = (event.region.space, event.kind, earlier_kind)
        return Finding(
            "race",
            here,
            summary,
            detail,
            cure,
            who,
            other_line=there.line,
            # One barrier that is missing makes races on every array that it should have guarded.
            causes=(
                frozenset((here, there)) if here == there else (hazard, here),
                (hazard, self._last_barrier),
            ),
        )


def _cure(earlier: str, later: str, one_block: bool, one_line: bool) -> str:
    if not one_block:
        return "Blocks run in any order. Give each element to one block, or combine them with atomicAdd."
    if earlier == later:
        cure = "Check the index: give each element to one thread, even if both would write the same value."
        return (
            cure if one_line else f"{cure} If the later write is meant to win, put a __syncthreads() between."
        )
    following = "next write" if later == "store" else _NOUNS[later]
    cure = f"A __syncthreads() is missing between the {_NOUNS[earlier]} and the {following}."
    return f"{cure} If several threads add to one element, use atomicAdd instead." if one_line else cure


@cache
def _kind_of(kind: str, opcode: str, space: str) -> str:
    if ".cas" in opcode:
        return "swap"
    # Volatile shared memory is the old way to do without __syncwarp(), and is no longer safe.
    if re.search(r"\.(relaxed|acquire|release)", opcode) or (".volatile" in opcode and space == "global"):
        return "poll" if kind == "load" else "atomic"
    return kind
