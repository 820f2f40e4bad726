"""An inspection as text and as JSON."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dse.inspection.inspection import Inspection, advice, warnings
from dse.report.labels import aligned, labelled
from dse.report.points import point
from dse.report.wording import show_in_full
from power.text import clipped, counted, printable
from targets.costs import RESERVED_PARTS
from targets.figures import HEADLINE, figures_from, show_figure
from targets.knobs import show_value
from targets.models.program import Operator

_WIDTH = 100
_MOST_FALLBACKS = 12
_ADDED = {"io": "quantizing", "conversion": "layout conversion", "handover": "hand-overs"}


def as_data(found: Inspection, every_operator: bool) -> dict[str, Any]:
    counts = {
        "operators": len(found.operators),
        "delegated": len(found.delegated),
        "partitions": found.partitions,
    }
    data = {
        "model": found.subject.settings.source,
        "device": found.subject.device.name,
        **point(found.config, found.result, ["latency"]),
        **(counts if found.compiled.program else dict.fromkeys(counts)),
        "npu_cycles": found.npu_cycles,
        "macs": sum(op.macs for op in found.operators) if found.compiled.program else None,
        "sqnr_db": found.compiled.sqnr_db,
        "scores": dict(found.compiled.metrics),
        "stages": [
            {
                "name": name,
                "time_ms": time * 1e3,
                "share": share,
                "fused_into": found.fused_into(name),
                **_counts(found, name),
            }
            for name, time, share in _shares(found)
        ],
        "fallbacks": [_described(found, op) for op in found.fallbacks],
        "conversions": [_described(found, op) for op in found.glue],
        "failure": found.failure,
        "warnings": warnings(found),
        "notes": _notes(found),
        "advice": advice(found),
    }
    if every_operator:
        data["listing"] = [_described(found, op) for op in found.operators]
    return data


def as_text(found: Inspection, every_operator: bool) -> str:
    settings = (
        f"{name}={show_value(name, v).replace(' ', '')}" for name, v in found.config.items()
    )
    subject = found.subject
    blocks = [
        [f"{subject.settings.source} on {subject.device.name} (estimated, not measured)"],
        _labelled("Settings", [" ".join(settings)]) + _labelled("Placed", _placed(found)),
        _indented(_figures(found)),
        _indented(_stages(found)),
        _indented(_listing(found)) if every_operator else [],
        _labelled("Fallback", _fallbacks(found)),
        _labelled("Unusable", [found.failure] if found.failure else [])
        + _labelled("Warning", list(map(str, warnings(found))))
        + _labelled("Note", _notes(found))
        + _labelled("Try", advice(found)),
    ]
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def _notes(found: Inspection) -> list[str]:
    return list(found.compiled.costs.notes) if found.compiled.costs else []


def _shares(found: Inspection) -> list[tuple[str, float, float]]:
    """List the time of each stage, and then of what is done between them."""
    stages = [stage.name for stage in found.compiled.costs.stages] if found.compiled.costs else []
    times = {name: found.value(f"time.{name}") or 0.0 for name in (*stages, *_ADDED)}
    total = sum(times.values())
    return [(n, t, t / total) for n, t in times.items() if total and (t or n in stages)]


def _counts(found: Inspection, stage: str) -> dict[str, int]:
    own = [op for op in found.operators if op.stage == stage]
    return {"operators": len(own), "delegated": sum(op.partition is not None for op in own)}


def _described(found: Inspection, op: Operator) -> dict[str, Any]:
    seconds = found.seconds(op)
    return {
        "operator": op.name,
        "reason": op.reason or None,
        "stage": op.stage,
        "origin": op.origin or None,
        "backend": _backend(found, op),
        "partition": op.partition,
        "macs": op.macs,
        "time_ms": None if seconds is None else seconds * 1e3,
    }


def _backend(found: Inspection, op: Operator) -> str:
    return str(found.config.get(f"backend.{op.backend}", op.backend)) if op.is_glue else op.backend


def _placed(found: Inspection) -> list[str]:
    if not found.operators:
        return []
    total = counted(len(found.operators), "operator")
    parts = [f"{total}, none delegated"]
    if found.delegated:
        partitions = counted(found.partitions, "partition")
        parts = [f"{len(found.delegated)} of {total} delegated, in {partitions}"]
    if found.npu_cycles:
        parts.append(f"{found.npu_cycles:,} NPU cycles")
    converting = sum(op.converts for op in found.glue)
    if quantizing := len(found.glue) - converting:
        parts.append(f"{quantizing} more to quantize or dequantize")
    if converting:
        parts.append(f"{counted(converting, 'layout conversion')} on the CPU")
    return ["; ".join(parts)]


def _figures(found: Inspection) -> list[str]:
    figures = found.result.figures
    # Without a workload there is no period to average over.
    shown = (name for name in (*HEADLINE, *figures_from("build")) if name != "average_power")
    lines = [show_in_full(name, figures[name]) for name in shown if name in figures]
    if found.compiled.sqnr_db is not None:
        lines.append(f"SQNR {show_figure('sqnr', found.compiled.sqnr_db)}")
    return [*lines, *(f"{name} {score:.4g}" for name, score in found.compiled.metrics.items())]


def _stages(found: Inspection) -> list[str]:
    rows = [["stage", "backend", "delegated" if found.operators else "", "time", "share"]]
    for name, time, share in _shares(found):
        counts, own = _counts(found, name), name not in RESERVED_PARTS
        host = found.fused_into(name)
        row = [
            _ADDED.get(name, name),
            str(found.config.get(f"backend.{name}", "")),
            "{delegated} of {operators}".format(**counts) if own and found.operators else "",
            f"fused into {host}" if host else show_figure("latency", time),
            "" if host else f"{share:.1%}",
        ]
        rows.append(row)
    return aligned(rows) if len(rows) > 1 else []


def _listing(found: Inspection) -> list[str]:
    rows = [["operator", "stage", "runs on", "MACs", "time", "from"]]
    for op in found.all_operators:
        seconds = found.seconds(op)
        row = [
            op.name,
            op.stage,
            _backend(found, op) + ("" if op.partition is None else f" #{op.partition + 1}"),
            f"{op.macs:,}" if op.macs else "",
            "" if seconds is None else show_figure("latency", seconds),
            clipped(op.origin, 40),
        ]
        rows.append(row)
    return aligned(rows)


def _fallbacks(found: Inspection) -> list[str]:
    """Alike ones share a line. The costliest come first."""
    groups: dict[tuple[str, str], list[Operator]] = defaultdict(list)
    for op in found.fallbacks:
        groups[op.name, op.reason].append(op)
    times = {key: sum(found.seconds(op) or 0.0 for op in ops) for key, ops in groups.items()}
    lines = []
    for name, reason in sorted(groups, key=times.__getitem__, reverse=True)[:_MOST_FALLBACKS]:
        first, *others = groups[name, reason]
        place = f" and {len(others)} more" if others else ""
        place = f" in {clipped(first.origin or first.stage, 50)}{place}"
        time = show_figure("latency", times[name, reason])
        lines.append(f"{name}{place}, {time} on {first.backend}: {reason}")
    left = len(groups) - len(lines)
    return [*lines, f"{left} more kinds; --operators lists them"] if left else lines


def _labelled(label: str, texts: Sequence[str]) -> list[str]:
    return [line for text in texts for line in labelled(label, text, _WIDTH, None)]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]
