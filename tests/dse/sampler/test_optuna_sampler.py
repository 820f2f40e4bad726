import optuna
import pytest

import dse

optuna.logging.set_verbosity(optuna.logging.ERROR)


def optimized(objective, trials, sampler=None, **options):
    study = optuna.create_study(sampler=sampler or dse.Sampler(), **options)
    study.optimize(objective, n_trials=trials, catch=ZeroDivisionError)
    return study


def test_it_keeps_a_constraint_with_mixed_parameters():
    def objective(trial):
        x, rate = trial.suggest_float("x", -5, 5), trial.suggest_float("rate", 1e-4, 1, log=True)
        kind = trial.suggest_categorical("kind", [None, "a", 1.5])
        trial.set_constraint("x at least 2", 2 - x)
        return x**2 - 10 + rate + 3 * (kind is not None)

    assert optimized(objective, 35).best_value == pytest.approx(2**2 - 10, abs=0.3)


def test_it_maximizes_through_failures_and_conditional_parameters():
    def objective(trial):
        n = trial.suggest_int("n", 0, 100, step=2)
        if n > 90:
            trial.suggest_float("only sometimes", 0, 1)
        return 1 / (n > 10) - (n - 64) ** 2 / 1000

    assert optimized(objective, 18, direction="maximize").best_params["n"] == 64


def test_two_objectives_give_their_front():
    def objective(trial):
        x, waste = trial.suggest_int("x", 1, 8), trial.suggest_int("waste", 0, 20)
        return x + waste, 8 / x + waste

    study = optimized(objective, 20, directions=["minimize", "minimize"])
    assert len({t.params["x"] for t in study.best_trials if t.params["waste"] == 0}) >= 6


def chip(trial):
    mhz = trial.suggest_int("core_clock_mhz", 40, 325)
    backend = trial.suggest_categorical("backend.net", ["cmsis_nn", "npu"])
    cycles = {"npu": 459e3, "cmsis_nn": 2e6}[backend]
    volts = 0.8 if mhz <= 110 else 0.9 if mhz <= 192 else 1.0 if mhz <= 250 else 1.1
    trial.set_user_attr("latency_ms", cycles / mhz / 1e3)
    return cycles * (0.14 + 5 / mhz) * (volts / 0.9) ** 2 / 3e3


def test_with_a_device_it_finds_the_voltage_step():
    study = optimized(chip, 8, dse.Sampler(device="imxrt700", latency="3 ms"))
    in_time = [t for t in study.trials if t.user_attrs["latency_ms"] <= 3]
    best = min(in_time, key=lambda t: t.value).params
    assert best["backend.net"] == "npu" and 185 <= best["core_clock_mhz"] <= 192


def test_a_limit_on_a_figure_that_is_never_reported_is_refused():
    with pytest.raises(dse.InputError, match="energy_uj"):
        optimized(chip, 2, dse.Sampler(device="imxrt700", energy="1 uJ", minimize="average_power"))
