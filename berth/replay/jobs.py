"""The jobs of a replay, and their CSV file."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TypeVar
from unicodedata import normalize

from berth.manifests.spelling import nearest, suggestion
from berth.replay.site import Site
from berth.replay.spreadsheet import Sheet, read_sheet
from berth.simulator.input_checks import Warn
from common.objects.quantity import UNIT, parse_quantity
from common.objects.resources import CPU, MEMORY, PODS, Resources, is_extended

MOST_PODS_IN_ALL = 1_000_000
LONGEST = 10 * 365 * 86_400  # seconds, of a job and from the first submission to the last

_REQUIRED = ("name", "namespace", "submit", "duration")
_OPTIONAL = ("pods", "priority", "rack", "deadline")
_RESOURCE = re.compile(rf"{CPU}|{MEMORY}|ephemeral-storage|[a-z0-9-]+(\.[a-z0-9-]+)+/[a-z0-9._-]+")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_LONGEST_NAME = 253
_DATES_AS_DAYS = range(36_526, 55_000)  # how spreadsheets store the years from 2000 to 2050
_LATEST_SUBMIT = 10**11  # far above any Unix time in seconds, and below one in milliseconds

T = TypeVar("T")


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """Equal pods that start together, and work for `duration`. Times are in seconds."""

    name: str
    namespace: str
    submit: float
    duration: float
    pods: int
    requests: Resources  # of one pod
    priority: int | str | None = None  # a value, or the name of a PriorityClass
    rack: str | None = None  # the key of a node label, in one of whose domains the job must stay
    deadline: int | None = None  # its pods' activeDeadlineSeconds


def read_jobs(path: Path, site: Site, warn: Warn) -> list[Job]:
    """In the order of submission. Timestamps become seconds after the earliest."""
    sheet = read_sheet(path, _REQUIRED)
    jobs = list(_JobReader(sheet, site, warn).jobs())
    if not jobs:
        raise sheet.error(sheet.header_row, "there are no jobs below the header")
    if all(int(job.submit) in _DATES_AS_DAYS for job in jobs) and any(job.submit % 1 for job in jobs):
        warn("submit is read as seconds, but looks like a spreadsheet's days; format it as a date and time")
    if any(0 < job.requests.get(MEMORY, 0) < 2**20 * UNIT for job in jobs):
        warn("some jobs request under 1Mi of memory; a plain number is bytes, so add a unit, as in 96Gi")
    if site.quotas and (outside := sorted({job.namespace for job in jobs} - site.quotas.keys())):
        warn(f"these namespaces of the jobs have no quota: {', '.join(outside):.300}")
    return sorted(jobs, key=lambda job: job.submit)


class _JobReader:
    """Turns rows into jobs. A mistake is an error that names the row, the column and the cause."""

    def __init__(self, sheet: Sheet, site: Site, warn: Warn) -> None:
        self._sheet, self._site = sheet, site
        self._resources = _resource_columns(sheet, site, warn)
        numeric = {"submit", "duration", "deadline", *self._resources}.intersection(sheet.header)
        self._standard = cache(sheet.numbers(numeric).standard)
        self._row = 0
        self._cells: Mapping[str, str] = {}

    def jobs(self) -> Iterator[Job]:
        submits = self._submits()
        rows: dict[tuple[str, str], int] = {}  # by namespace and name
        namespace, pods = cache(self._namespace), 0
        for row in self._rows():
            job = Job(
                name=self._required("name", _name),
                namespace=self._required("namespace", namespace),
                submit=submits[row],
                duration=self._required("duration", self._seconds),
                pods=self._optional("pods", self._count) or 1,
                requests=self._requests(),
                priority=self._optional("priority", self._priority),
                rack=self._optional("rack", self._rack),
                deadline=self._optional("deadline", self._count),
            )
            if (first := rows.setdefault((job.namespace, job.name), row)) != row:
                raise self._error("name", f"row {first} is also {job.namespace}/{job.name}; rename one")
            if job.deadline and job.deadline < job.duration:
                raise self._error("deadline", "it is the longest that a run may take, so at least duration")
            if (pods := pods + job.pods) > MOST_PODS_IN_ALL:
                raise self._error("pods", f"the jobs have more than {MOST_PODS_IN_ALL:,} pods in all")
            yield job

    def _submits(self) -> dict[int, float]:
        """By row."""
        seconds: dict[int, float] = {}
        first_form = None
        for row in self._rows():
            form, seconds[row] = self._required("submit", self._time)
            if form != (first_form := first_form or form):
                raise self._error("submit", f"this is {form}, and the first job's is {first_form}")
            if len(seconds) > MOST_PODS_IN_ALL:
                raise self._sheet.error(row, f"there are more than {MOST_PODS_IN_ALL:,} jobs")
        earliest = min(seconds, key=seconds.__getitem__, default=0)
        for row, at in seconds.items():
            if at - seconds[earliest] > LONGEST:
                raise self._sheet.error(
                    row, f"submit: it is more than ten years after that of row {earliest}"
                )
        origin = 0 if first_form in (None, "a number") else seconds[earliest]
        return {row: round(at - origin, 3) for row, at in seconds.items()}

    def _rows(self) -> Iterator[int]:
        """Makes each row in turn the one whose cells are read."""
        for row, cells in self._sheet.rows():
            self._row, self._cells = row, cells
            yield row

    def _error(self, column: str, cause: str) -> Exception:
        return self._sheet.error(self._row, f"{column}: {cause}")

    def _optional(self, column: str, parse: Callable[[str], T]) -> T | None:
        try:
            return parse(cell) if (cell := self._cells.get(column)) else None
        except ValueError as error:
            raise self._error(column, str(error)) from None

    def _required(self, column: str, parse: Callable[[str], T]) -> T:
        if (value := self._optional(column, parse)) is None:
            raise self._error(column, "it is empty")
        return value

    def _requests(self) -> Resources:
        requests = {}
        for column, resource in self._resources.items():
            if amount := self._optional(column, lambda cell: parse_quantity(self._standard(cell))):
                if amount < 0 or (is_extended(resource) and amount % UNIT):
                    kind = "a whole number" if is_extended(resource) else "an amount"
                    raise self._error(column, f"{self._cells[column]!r:.40} must be {kind} of 0 or more")
                requests[resource] = amount
        return requests

    # Each of the rest reads one cell, and raises ValueError with the cause.

    def _number(self, cell: str, what: str, least: float, most: float, *, whole: bool = False) -> float:
        value = float(text) if _DECIMAL.fullmatch(text := self._standard(cell)) else None
        if value is None or not least <= value <= most or (whole and value % 1):
            raise ValueError(f"{cell!r:.40} must be {what} from {least:,} to {most:,}")
        return value

    def _seconds(self, cell: str) -> float:
        return round(self._number(cell, "a number of seconds", 0, LONGEST), 3)

    def _count(self, cell: str) -> int:
        return int(self._number(cell, "a whole number", 1, LONGEST, whole=True))

    def _time(self, cell: str) -> tuple[str, float]:
        """Its form, and its value in seconds."""
        if _DECIMAL.fullmatch(text := self._standard(cell)):
            seconds = self._number(cell, "a number of seconds", 0, _LATEST_SUBMIT)
            if seconds > LONGEST and Decimal(text).as_tuple().exponent not in range(-99, 1):
                raise ValueError(f"{cell!r:.40} is a Unix time that has lost digits; save it in full")
            return "a number", seconds
        try:
            time = datetime.fromisoformat(_as_iso(cell.upper()))
        except ValueError:
            raise ValueError(f"{cell!r:.40} must be seconds, or a time such as 2025-01-31 14:30:00") from None
        if time.tzinfo:
            return "a time with a zone", time.timestamp()
        return "a time without a zone", time.replace(tzinfo=UTC).timestamp()

    def _namespace(self, cell: str) -> str:
        """Any text will do, unless it is a namespace of the cluster in another spelling."""
        if not _NAMESPACE.fullmatch(cell) and cell not in self._site.namespaces:
            plain = normalize("NFKC", cell).lower().strip(". ")
            if plain in self._site.namespaces:
                raise ValueError(f"there is no namespace {cell!r:.80}; did you mean {plain}?")
        return _name(cell)

    def _priority(self, cell: str) -> int | str:
        if cell in self._site.priority_classes:
            return cell
        if not _DECIMAL.fullmatch(self._standard(cell)):
            raise ValueError(f"{cell!r:.80} is neither a number nor a PriorityClass of -f")
        return int(self._number(cell, "a whole number", -(2**31), 2**31 - 1, whole=True))

    def _rack(self, cell: str) -> str:
        if cell not in self._site.node_labels:
            hint = suggestion(cell, self._site.node_labels)
            raise ValueError(f"{cell!r:.80} must be the key of the nodes' label for a rack; {hint:.300}")
        return cell


def _as_iso(time: str) -> str:
    """With the year first, and two digits for the month, the day and the hour. 1/3/2025 stays invalid."""
    time = re.sub(r"^(\d\d?)\.(\d\d?)\.(\d{4})", r"\3-\2-\1", time).replace("/", "-")
    return re.sub(r"(?<=[- ])(\d)(?=[- :]|$)", r"0\1", time).replace(" UTC", "Z")


def _name(cell: str) -> str:
    if len(cell) > _LONGEST_NAME:
        raise ValueError(f"it is longer than {_LONGEST_NAME} characters")
    return cell


def _resource_columns(sheet: Sheet, site: Site, warn: Warn) -> dict[str, str]:
    """The resource that each such column stands for. Other columns are passed over, unless misspelt."""
    offered = {name.lower(): name for name in site.resources - {PODS}}
    resources = {
        column: offered.get(column, column)
        for column in sheet.header
        if column in offered or _RESOURCE.fullmatch(column)
    }
    known = {*_REQUIRED, *_OPTIONAL, *resources}
    # A column `gpus` is meant as `nvidia.com/gpu`.
    absent = {name.rpartition("/")[2]: name for name in sorted({*_OPTIONAL, *offered} - set(sheet.header))}
    for column in filter(None, sheet.header):
        if column in known and sheet.header.count(column) > 1:
            raise sheet.error(sheet.header_row, f"the column {column} is there twice")
        if column not in known and (meant := nearest(column, absent, 0.8)):
            raise sheet.error(
                sheet.header_row, f"unknown column {column!r:.80}; did you mean {absent[meant]}?"
            )
        if column in resources and column not in offered and (meant := nearest(column, offered, 0.9)):
            raise sheet.error(sheet.header_row, f"no node has {column:.80}; did you mean {offered[meant]}?")
    if not resources:
        example = min(offered.values(), key=lambda name: ("/" not in name, name), default=CPU)
        raise sheet.error(sheet.header_row, f"no column names a resource, such as {example}")
    if unknown := [column for column in sheet.header if column and column not in known]:
        warn(f"{sheet.source.name}: these columns are not used: {', '.join(unknown):.300}")
    return resources
