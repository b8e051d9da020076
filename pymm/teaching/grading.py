"""Grades a folder of submissions. Each runs in a process of its own, so that none can stop the rest."""

import csv
import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pymm.devices.emulator.compiler import find_toolchain
from pymm.errors import ConstraintError, KernelError, PymmError
from pymm.teaching.files import create
from pymm.teaching.lab_check import check_lab
from pymm.teaching.labs import Lab, lab_of
from pymm.teaching.page import printable
from pymm.teaching.workers import Failure, run_apart

SECONDS = 15.0  # longer than a student's own check allows, since several run side by side

_SUFFIXES = (".cu", ".j2")
_COMPANIONS = (".h", ".cuh", ".hpp", ".md", ".csv", ".png", ".svg")  # expected beside a submission
_MAX_WORKERS = 4
_SPARE_SECONDS = 90  # to compile and count; the checks' own limits stop nearly everything sooner
_MAX_CELL = 2000

Job = Callable[[], dict[str, str]]


class Grade(NamedTuple):
    file: str
    lab: str
    result: str  # pass; fail; or error, if it could not be run at all
    findings: str = ""  # their kinds
    goals_met: str = ""
    counters: str = ""
    message: str = ""


class Submissions(NamedTuple):
    folder: Path
    files: list[Path]
    ignored: list[Path]  # perhaps someone's work under another suffix

    @classmethod
    def find(cls, folder: Path) -> "Submissions":
        if not folder.is_dir():
            raise ConstraintError(f"{folder} is not a folder. For one file, use `pymm lab check`.")
        visible = [
            path
            for path in sorted(folder.rglob("*"))
            if (path.is_symlink() or not path.is_dir())
            and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        ]
        files = [path for path in visible if path.suffix.lower() in _SUFFIXES]
        if not files:
            raise ConstraintError(f"{folder} holds no {' or '.join(_SUFFIXES)} files, at any depth.")
        return cls(
            folder, files, [each for each in visible if each.suffix.lower() not in _SUFFIXES + _COMPANIONS]
        )


def grade(submissions: Submissions, lab: Lab | None, out: Path, seconds: float = SECONDS) -> Iterator[Grade]:
    """Write each row of the new file `out` as it is yielded. With no `lab`, each file names its own."""
    find_toolchain()  # a missing compiler is the teacher's to mend, not every student's error
    create(out, b"")
    entries = [_enter(work, submissions.folder, lab, seconds) for work in submissions.files]
    at_once = min(_MAX_WORKERS, len(os.sched_getaffinity(0)))
    results = run_apart([job for _, job in entries if job], at_once, 2 * seconds + _SPARE_SECONDS)
    # Excel needs the BOM to read UTF-8.
    with closing(results), out.open("a", encoding="utf-8-sig", newline="") as file:
        table = csv.writer(file)
        table.writerow(Grade._fields)
        for row, job in entries:
            cells = next(results) if job else {}
            if isinstance(cells, Failure):
                cells = {"message": f"The checks were {cells.cause}."}
            row = row._replace(**cells)
            table.writerow(map(_as_text, row))
            file.flush()
            yield row


def _enter(work: Path, folder: Path, lab: Lab | None, seconds: float) -> tuple[Grade, Job | None]:
    """A file's row, and the job that fills in the rest if the file can be graded at all."""
    row = Grade(printable(str(work.relative_to(folder))), lab.name if lab else "", "error")
    if work.is_symlink() or not work.is_file():
        return row._replace(message="This is a link or a special file, not the work itself."), None
    try:
        lab = lab or lab_of(work)
    except PymmError as error:
        return row._replace(message=str(error)), None
    return row._replace(lab=lab.name), partial(_cells, lab, work, seconds)


def _cells(lab: Lab, work: Path, seconds: float) -> dict[str, str]:
    try:
        report = check_lab(lab, work, seconds)
    except (PymmError, MemoryError) as error:
        return {"result": "fail" if isinstance(error, KernelError) else "error", "message": str(error)}
    cells = {
        "result": "pass" if report.ok else "fail",
        "findings": " ".join(dict.fromkeys(each.kind for each in report.checked.findings)),
        "message": " ".join(report.problems),
    }
    if report.profile and report.profile.ok:
        met = sum(goal.is_met_by(value) for goal, value in report.measured)
        cells["goals_met"] = f"{met} of {len(lab.goals)}"
        cells["counters"] = " ".join(
            f"{goal.counter}={value and round(value, 3)}" for goal, value in report.measured
        )
    return cells


def _as_text(cell: str) -> str:
    """One line that a spreadsheet will not run, even one that splits at semicolons."""
    text = " ".join(printable(cell).split())[:_MAX_CELL]
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@])", r"\1'", text)
