"""Brings what format 1 stored up to format 2. It had sentences where there are now notices."""

import re
from typing import Any

from dse.results.plan import stated_accuracy
from dse.store.schema import Stored, StoredCopy, StoredHeader, StoredPlan, StoredRecord

_CODES = {
    "output_differs": "the output differs from the reference, an earlier trial",
    "wrong_output": r"the output differs|(\w+: |failed: )?wrong output|its output",
    "bench_fault": r".*samples were lost|the board's reply was damaged",
    "drift": "latency drifts",
    "mean_latency": "latency is a mean",
    "retried": "measured again after a fault",
    "no_meter": "There is no meter",
}
"""How that format's sentences begin, for the codes that something depends on."""


def _notice(text: str, otherwise: str = "note") -> dict[str, str]:
    codes = (code for code, start in _CODES.items() if re.match(start, text))
    return {"code": next(codes, otherwise), "text": text}


def _record(record: dict[str, Any]) -> dict[str, Any]:
    result = dict(record["result"])
    result["notices"] = list(map(_notice, result.pop("warnings")))
    result["failure"] = result["failure"] and _notice(result["failure"], "failed")
    return record | {"result": result, "is_format_1": True}


def _plan(plan: dict[str, Any]) -> dict[str, Any]:
    conditions = plan["conditions"]
    notices: list[object] = list(map(_notice, plan.pop("notes")))
    accuracy = conditions.get("meter.accuracy", "None")
    if accuracy != "None" and "target.sim" not in conditions:
        notices.append(stated_accuracy(float(accuracy)))
    compiled = plan["costs"] is not None and "stage table" not in conditions
    return plan | {"notices": notices, "compiled": compiled, "is_format_1": True}


def upgraded(schema: type[Stored], content: Any) -> Any:
    if schema is StoredPlan:
        return _plan(dict(content))
    if schema is StoredRecord:
        return _record(content)
    if schema is StoredCopy:
        return {"series": {name: list(map(_record, records)) for name, records in content.items()}}
    if schema is StoredHeader:
        failures = [_notice(text, "failed") for text in content["failures"]]
        return content | {"failures": failures, "builds": list(map(_record, content["builds"]))}
    return content
