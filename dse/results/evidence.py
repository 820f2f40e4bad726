"""What a measured configuration needs for a pass, beyond figures that lie inside the budget."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from dse.results.plan import Plan, Record
from dse.results.repeats import by_corner, good_sign_offs, identity, since_last_trial
from power.notice import Notice
from power.text import counted
from targets.corners import at
from targets.evidence import Evidence, Subject, weakest
from targets.figures import POWERS
from targets.knobs import Config


@dataclass(frozen=True)
class Need:
    label: str
    code: str = ""
    """This is the code of the notice that bars a pass. Without one, it is only listed."""
    figures: Collection[str] | None = None
    """It is needed only where one of these is judged."""
    always_stated: bool = False
    """A trial that says nothing of it has not shown it."""


NEEDS: dict[Subject, Need] = {
    "sign_off": Need("sign-off", "not_signed_off"),
    "record": Need("clean record"),
    "lines": Need("every line", "unread_lines", always_stated=True),
    "worst_frame": Need("worst frame"),
    "clock": Need("clock"),
    "settings": Need("read-back"),
    "output": Need("output", "output_differs", always_stated=True),
    "period": Need("period", "period_not_kept", ("average_power",), always_stated=True),
    "pace": Need("period", "period_not_kept"),
    "meter": Need("live meter", "meter_not_alive", POWERS, always_stated=True),
    "frames": Need("frames on the meter", "frames_not_seen", POWERS, always_stated=True),
    "supply": Need("other rails"),
    "sources": Need("scripts", "sources_changed", always_stated=True),
    "unlisted_files": Need("unlisted files"),
    "board": Need("board", "other_board"),
    "corners": Need("corners", "corner_missing"),
}

_BAD_NEWS = ("crash", "late_start", "wrong_output", "output_unsteady", "unread_lines", "unreliable")
"""A notice or a failure with one of these codes counts against its configuration for good."""
_BENCH_FAULTS = ("bench_fault",)
_FEWEST_ALIKE = 3


@dataclass(frozen=True)
class Case:
    """The case for one configuration, from all its records."""

    plan: Plan
    records: Sequence[Record]
    judged: Collection[str]
    excused: Collection[int] = ()
    """The ids of the records that failed because the whole bench did."""

    @property
    def bad_news(self) -> list[Notice]:
        found = [notice.after(at(record.corner)) for record, notice in self.incidents]
        if not set(POWERS).isdisjoint(self.judged):  # A meter with more range clears these.
            found += [n for r in self.records for n in r.result.notices if n.code == "over_range"]
        return [notice.after("Once, ") for notice in dict.fromkeys(found)]

    @property
    def incidents(self) -> list[tuple[Record, Notice]]:
        found, worked = [], False
        for record in (r for r in self.records if r.role != "seed" and id(r) not in self.excused):
            result = record.result
            said = (*result.notices, result.failure)
            found += [(record, notice) for notice in said if notice and notice.code in _BAD_NEWS]
            # What has worked and then fails is unreliable, whatever the reason.
            if worked and result.failure and result.failure.code not in _BENCH_FAULTS + _BAD_NEWS:
                found.append((record, Notice("unreliable", result.failure.text)))
            worked = worked or result.failure is None
        return found

    @cached_property
    def by_corner(self) -> list[list[Record]]:
        return by_corner(self.records, self.plan.each_corner)

    @property
    def unsigned(self) -> list[Config]:
        """The corners at which it was not signed off."""
        pairs = zip(self.plan.each_corner, self.by_corner, strict=True)
        return [c for c, own in pairs if len(good_sign_offs(own)) <= self.plan.repeats // 2]

    @property
    def is_simulated(self) -> bool:
        figures = (record.result.figures for record in self.records)
        return any(f[n].provenance == "simulated" for f in figures for n in self.judged if n in f)

    @property
    def evidence(self) -> list[Evidence]:
        """List what was checked, what is missing, and what this kind of bench cannot check."""
        clean = Evidence("record", "checked", "no trial of it had a crash or a wrong output")
        found = [*self._sign_off, *([] if self.bad_news else [clean]), *self._of_trials]
        ours = {record.bench for record in self.records if record.board == self.plan.board}

        def counts(record: Record) -> bool:
            stands_in = self.plan.by_hand and ours and record.bench not in ours
            return bool(record.board == self.plan.board or stands_in)

        if any(good and not any(map(counts, good)) for good in map(good_sign_offs, self.by_corner)):
            text = "it was signed off on another board, or with other scripts; dse run measures it"
            found.append(Evidence("board", "missing", text))
        return found

    @property
    def objections(self) -> list[Notice]:
        """Return what bars a pass, and what signing off would not change by itself."""
        return [*self.bad_news, *([] if self.is_simulated else self._lacking(self._of_trials))]

    @property
    def bars(self) -> list[Notice]:
        """Return all that bars a pass. A simulated one claims too little to need evidence."""
        needed = [e for e in self.evidence if e.subject == "corners" or not self.is_simulated]
        lacking = dict.fromkeys(self._lacking(needed))
        return [*self.bad_news, *sorted(lacking, key=lambda n: n.code == "not_signed_off")]

    @property
    def _sign_off(self) -> list[Evidence]:
        plan, unsigned = self.plan, self.unsigned
        if len(unsigned) < len(plan.each_corner):
            times = counted(max(len(good_sign_offs(own)) for own in self.by_corner), "more time")
            found = Evidence("sign_off", "checked", f"it was measured {times}")
        else:
            text = "This point was not measured again for sign-off: run with this budget."
            found = Evidence("sign_off", "missing", text)
        if plan.corners and unsigned:
            return [found, Evidence("corners", "missing", plan.how_to_measure(unsigned))]
        text = f"it was signed off at each of {len(plan.corners)}; no sensor confirms them"
        return [found, *([Evidence("corners", "checked", text)] if plan.corners else [])]

    @property
    def _of_trials(self) -> list[Evidence]:
        """Take the weakest evidence among the sign-offs, or else that of the search's trial."""
        basis: list[Record] = []
        for own in self.by_corner:
            trials = [r for r in since_last_trial(own) if r.role == "search"]
            basis += [r for r in good_sign_offs(own) or trials if not r.result.failure]
        stated = [{e.subject: e for e in r.result.evidence} for r in basis if not r.is_format_1]
        if not stated:
            text = "an earlier release measured this, and kept no evidence; a new run would"
            return [Evidence("lines", "unchecked", text)] if basis else []
        found = []
        for subject, need in NEEDS.items():
            unsaid = Evidence(subject, "missing", f"a trial showed nothing of the {need.label}")
            needed = need.always_stated and self._bears(need)
            each = [one.get(subject, unsaid) for one in stated if subject in one or needed]
            if each:
                found.append(weakest(each))
        unread = any(notice.code == "unread_lines" for notice in self.bad_news)
        return [one for one in found if not (unread and one.subject == "lines")]

    def _bears(self, need: Need) -> bool:
        return need.figures is None or not set(need.figures).isdisjoint(self.judged)

    def _lacking(self, evidence: Sequence[Evidence]) -> list[Notice]:
        missing = [(NEEDS[one.subject], one.text) for one in evidence if one.state == "missing"]
        return [
            Notice(need.code, text) for need, text in missing if need.code and self._bears(need)
        ]


def failures_of_the_bench(records: Sequence[Record]) -> set[int]:
    """Find the failures from before a bench was mended, by their ids.

    If several configurations failed and none worked, until one of those very ones did, then the
    fault was not theirs.
    """
    tried = [record for record in records if record.role != "seed"]
    first = next((n for n, record in enumerate(tried) if not record.result.failure), None)
    failed = {identity(record.config) for record in tried[:first] if record.role == "search"}
    if first is None or identity(tried[first].config) not in failed or len(failed) < _FEWEST_ALIKE:
        return set()
    return set(map(id, tried[:first]))
