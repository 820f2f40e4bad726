"""CPU time to choose the next trial, beside Optuna's GPSampler on the same 100 trials.

python -m benchmarks.choosing
"""

import time

import numpy as np

from benchmarks import boards
from dse.judging.budget import Budget, Limit
from dse.sampler.planner import Planner
from dse.sampler.problem import Problem
from dse.sampler.stock import Stock
from dse.space import Space
from targets.knobs import Knob
from targets.result import Column, Results
from targets.workload import Workload

BOARD = boards.RECIPES["tight"]


def timed(call):
    started = time.process_time()
    return call(), time.process_time() - started


def main():
    table = boards.board(BOARD, 0)
    for own in ((5,), (5, 10, 10, 10, 10)):
        knobs = (
            *boards.KNOBS,
            *(Knob(f"own{n}", tuple(range(size))) for n, size in enumerate(own)),
        )
        space, budget = Space(knobs), Budget((Limit("latency", BOARD.period),))
        problem = Problem(
            space, budget, "average_power", device=boards.PROFILE, workload=Workload(BOARD.period)
        )

        def measured(codes, space=space):
            """The board, made slower and hungrier by each own knob that is not at 3."""
            rows = np.ravel_multi_index(codes[:, :8].T, space.shape[:8])
            worse = 1 + 0.01 * ((codes[:, 8:] - 3) ** 2).sum(axis=1)
            columns = {
                n: Column.of(table.values(n)[rows] * worse, "simulated") for n in table.columns
            }
            return Results(space.batch(codes), columns, np.full(len(codes), -1))

        planner, codes, seconds = Planner(problem, 0), np.zeros((0, len(knobs)), dtype=int), []
        for _ in range(101):
            seen = measured(codes)
            proposal, took = timed(lambda p=planner, s=seen, c=codes: p.propose(s, c[:0], c))
            codes = np.vstack([codes, proposal.codes[0]])
            seconds.append(took)
        peer = Stock("gp", problem, 0)
        peers = [timed(lambda p=peer, s=seen, c=codes: p.choose(s, c[:0]))[1] for _ in range(3)]
        best = seen.values("average_power")[seen.values("latency") <= BOARD.period].min()
        least = table.values("average_power")[table.values("latency") <= BOARD.period].min()
        print(
            f"{space.bound:,} configurations: {np.median(seconds[-10:]):.2f} s at 100 trials "
            f"(GPSampler {min(peers):.2f} s); best found {best / least - 1:+.1%} of the least"
        )


if __name__ == "__main__":
    main()
