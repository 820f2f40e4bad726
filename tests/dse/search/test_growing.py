import random
from pathlib import Path

import numpy as np
import pytest

from dse.judging.budget import Budget, Limit
from dse.results.growing import GrowingRun
from dse.results.plan import Plan, Record
from dse.results.run import Run
from power.notice import Notice
from targets.kinds import KINDS
from targets.knobs import Knob
from targets.result import Figure, Result
from targets.workload import Workload

ROLES = ("search", "search", "sign_off", "sign_off", "reference", "incident")


@pytest.mark.parametrize("corners", [(), ({"board": "a"}, {"board": "b"})])
@pytest.mark.parametrize("seed", range(4))
def test_a_run_under_way_is_the_run_of_its_records(corners, seed):
    budget, knobs = Budget((Limit("latency", 1.5),)), (Knob("x", tuple("abcde")),)
    plan = Plan("", "", KINDS["command"], budget, Workload(), knobs, corners=corners)
    rng, growing, records = random.Random(seed), GrowingRun(Path(), plan), []
    for _ in range(40):
        result = Result({"latency": Figure.exact(rng.uniform(1, 2), "measured")})
        if rng.random() < 0.1:
            result = Result(failure=Notice("crash", "it hung"))
        config, corner = {"x": rng.choice("abcdef")}, rng.choice(plan.each_corner)
        records.append(Record(config, result, rng.choice(ROLES), corner=corner))
        quick, whole = growing.of(records), Run.of_records(Path(), plan, records)
        assert quick.records == whole.records
        np.testing.assert_array_equal(quick.results.batch.codes, whole.results.batch.codes)
        np.testing.assert_array_equal(*(r.results.values("latency") for r in (quick, whole)))
        for row in range(len(whole.results)):
            assert quick.blockers.of(row) == whole.blockers.of(row)
