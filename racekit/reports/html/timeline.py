"""The timeline of every HTML report. Its script draws the bands and arrows, and steps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from racekit.events import EventKind
from racekit.findings import Kind, Moment
from racekit.reports.html.markup import Markup, tag
from racekit.wording import KINDS

_ENDINGS = (EventKind.COMMIT, EventKind.ROLLBACK, EventKind.CRASH)


def timeline(
    moments: Sequence[Moment],
    kind: Kind | None,
    *,
    entity: str | None = None,
    caveat: str = "",
    lagging: bool = False,
) -> Markup:
    """The last column has the committed state of `entity` if that is known, else the log's line."""
    lanes = list(dict.fromkeys(moment.lane for moment in moments))
    has_state = any(moment.committed for moment in moments)
    aside = "line" if any(moment.site for moment in moments) else ""
    if has_state:
        aside = f"committed {entity or ''}"
    replica = dict(enumerate(_on_replica(moments))) if lagging else {}
    deliveries = _deliveries(moments)
    rows = [
        tag(
            "li",
            tag("b", moment.lane),
            tag(
                "p",
                moment.text,
                tag("mark", _label(kind, moments, index)) if moment.culprit else None,
            ),
            tag("small", moment.committed if has_state else str(moment.site or "")),
            style=f"--lane:{lanes.index(moment.lane)}",
            data_kind=moment.kind,
            data_open=is_open,
            data_own=moment.uncommitted,
            data_replica=replica.get(index),
            data_from=deliveries.get(index),
        )
        for index, (moment, is_open) in enumerate(zip(moments, _open_after(moments), strict=True))
    ]
    return tag(
        "figure",
        tag("header", (tag("span", lane) for lane in lanes), tag("small", aside)),
        tag("ol", rows),
        tag("figcaption", "A band is an open transaction. An arrow is a job's delivery. ", caveat),
        class_="timeline",
        style=f"--lanes:{len(lanes)}",
        data_entity=entity if has_state else None,
    )


def _label(kind: Kind | None, moments: Sequence[Moment], culprit: int) -> str:
    """A job that ends up stale may first have read before the commit, and that read is early."""
    commits = [index for index, moment in enumerate(moments) if moment.kind is EventKind.COMMIT]
    if kind is Kind.STALE and commits and culprit < commits[0]:
        kind = Kind.EARLY
    return KINDS[kind].label if kind else "goes wrong"


def _on_replica(moments: Sequence[Moment]) -> Iterator[str | None]:
    """For each moment, what was committed when the replica last caught up."""
    state = moments[0].committed if moments else None
    for moment in moments:
        if moment.kind is EventKind.COMMIT and moment.lane.startswith("replica"):
            state = moment.committed
        yield state


def _open_after(moments: Sequence[Moment]) -> Iterator[bool]:
    """For each moment, whether its lane is left inside a transaction."""
    is_open: dict[str, bool] = {}
    for index, moment in enumerate(moments):
        if moment.in_transaction is not None:
            is_open[moment.lane] = moment.in_transaction
        elif moment.kind is EventKind.BEGIN or moment.kind in _ENDINGS:
            is_open[moment.lane] = moment.kind is EventKind.BEGIN
        elif moment.kind is EventKind.WRITE and not is_open.get(moment.lane):
            # Some logs have no BEGIN, but a write that is later committed was in a transaction.
            later = (one.kind for one in moments[index:] if one.lane == moment.lane)
            boundary = next((k for k in later if k is EventKind.BEGIN or k in _ENDINGS), None)
            is_open[moment.lane] = boundary in (EventKind.COMMIT, EventKind.ROLLBACK)
        yield is_open.get(moment.lane, False)


def _deliveries(moments: Sequence[Moment]) -> dict[int, int]:
    """For each start, the moment that it came from. A redelivery has the latest again."""
    waiting: dict[str | None, list[int]] = {}
    latest: dict[str | None, int] = {}
    deliveries = {}
    for index, moment in enumerate(moments):
        job = moment.job_id
        if moment.kind is EventKind.PUBLISHED:
            waiting.setdefault(job, []).append(index)
        if moment.kind in (EventKind.PUBLISHED, EventKind.ENQUEUE_REQUESTED):
            latest[job] = index
        elif moment.kind is EventKind.START and job in latest:
            deliveries[index] = waiting[job].pop(0) if waiting.get(job) else latest[job]
    return deliveries
