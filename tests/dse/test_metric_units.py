"""A metric keeps its own unit, its limit is converted to that, and a doubtful scale is asked."""

import pytest

import dse as api
from dse.judging.budget import Overrides
from power.errors import InputError
from targets.trial.pattern import Pattern, read_all


@pytest.fixture
def table(tmp_path):
    """Runs a table in which the quicker model, b, has the lower metric."""

    def run(header, a, b, **budget):
        (tmp_path / "t.csv").write_text(f"model,latency [ms],{header}\na,2.5,{a}\nb,2,{b}\n")
        api.run(tmp_path / "t.csv", out=tmp_path / "run", **budget)
        return tmp_path / "run"

    return run


@pytest.fixture
def command(tmp_path):
    """Runs a program whose configuration n prints the nth of these lines. The first is quickest."""

    def run(lines, keys="", limit='min = "90 %"'):
        for n, line in enumerate(lines, 1):
            (tmp_path / f"{n}.txt").write_text(f'{{"inference_ms": [{n}, {n}]}}\n{line}\n')
        (tmp_path / "study.toml").write_text(
            f"budget.metrics.m = {{ {limit} }}\nspace.n = {list(range(1, len(lines) + 1))}\n"
            f'search.repeats = 1\n[target]\nkind = "command"\nrun = "cat {{n}}.txt"\n{keys}'
        )
        api.run(tmp_path / "study.toml", out=tmp_path / "run")
        return api.best(tmp_path / "run")

    return run


@pytest.mark.parametrize(
    ("header", "a", "b", "floor", "converted"),
    [
        ("accuracy", "91%", "61%", "90%", 90),
        ("accuracy [%]", "91", "61", "90", 90),
        ("accuracy", "0.91", "0.61", "90 %", 0.9),
        ("accuracy", "0.91", "0.61", "0.9", 0.9),
        ("accuracy [%]", "0.91", "0.61", "0.9%", 0.9),
    ],
)
def test_a_limit_is_converted_to_the_tables_unit(table, header, a, b, floor, converted):
    found = api.best(table(header, a, b), min=f"metrics.accuracy={floor}")
    assert (found["verdict"], found["best"]["config"]) == ("pass", {"model": "a"})
    assert found["limits"][0]["min"] == converted


@pytest.mark.parametrize(
    ("header", "a", "b", "floor", "message"),
    [
        ("accuracy", "88%", "61%", "0.9", "write it as 90% or as 0.9%"),
        ("accuracy [%]", "88", "61", "1", "write it as 100% or as 1%"),
        ("accuracy", "88", "61", "90%", "have no unit, and reach 88"),
        ("accuracy", "0.88", "0.61", "5ms", "have no unit"),
        ("accuracy [%]", "88", "61", "5ms", "the results are in %"),
    ],
)
def test_a_doubtful_scale_is_asked_about_in_run_and_in_best(table, header, a, b, floor, message):
    with pytest.raises(InputError, match=message):
        table(header, a, b, min=f"metrics.accuracy={floor}")
    with pytest.raises(InputError, match=message):
        api.best(table(header, a, b), min=f"metrics.accuracy={floor}")


def test_a_remedy_names_the_unit_where_a_bare_number_would_be_asked_about(table):
    found = api.best(table("accuracy [%]", "0.8", "0.6", min="metrics.accuracy=5"))
    assert found["remedies"][0]["flags"] == ["--min", "metrics.accuracy=0.8%"]


@pytest.mark.parametrize("text", ["ninety", "90 parsecs", "1e999", ""])
def test_a_limit_that_is_no_quantity_is_refused(text):
    with pytest.raises(InputError, match=r"--min metrics\.m=.*is no limit"):
        Overrides.parse(min=f"metrics.m={text}")


@pytest.mark.parametrize(
    ("pattern", "line", "reading"),
    [
        ("top1 {metrics.m}", "top1 88 %", "88 %"),
        ("top1 {metrics.m}% of", "top1 88% of all", "88 %"),
        ("top1 {metrics.m:%}", "top1 88", "88 %"),
        ("pre {metrics.m:ms}", "pre 900 us", "0.9 ms"),
        ("heap {metrics.m}", "heap 12 KiB, free", "12 KiB"),
        ("loss {metrics.m}", "loss 2.0 min 1.5", "2.0"),
        ("loss {metrics.m}", "loss 3 s=4", "3"),
        ("got {metrics.m}", "got 3 words", "3"),
    ],
)
def test_a_pattern_reads_a_metrics_unit(pattern, line, reading):
    assert read_all([Pattern(pattern)], [line]) == {"metrics.m": [reading]}


PATTERN = 'results = "m is {metrics.m}"\njson.inference = "inference_ms"'


@pytest.mark.parametrize(
    ("lines", "keys", "limit", "value"),
    [
        (["m is 61 %", "m is 91 %"], PATTERN, 'min = "90 %"', 91),
        (["m is 0.61", "m is 0.91"], PATTERN, 'min = "90 %"', 0.91),
        (['{"metrics": {"m": "61%"}}', '{"metrics": {"m": "91%"}}'], "", "min = 90", 91),
        (
            ['{"t": 1100}', '{"t": 900}'],
            'json = { inference = "inference_ms", "metrics.m" = "t [us]" }',
            'max = "1 ms"',
            900,
        ),
    ],
)
def test_a_limit_is_converted_to_the_printed_unit(command, lines, keys, limit, value):
    found = command(lines, keys, limit)
    assert (found["verdict"], found["best"]["config"]) == ("pass", {"n": 2})
    assert found["best"]["metrics"]["m"] == value


def test_trials_that_print_other_units_are_compared_in_one(command):
    found = command(["m is 1.1 ms", "m is 900 us"], PATTERN, 'max = "1 ms"')
    assert (found["verdict"], found["best"]["config"]) == ("pass", {"n": 2})


def test_a_fraction_against_printed_percentages_is_asked_and_then_answered(command, tmp_path):
    with pytest.raises(InputError, match="could be a fraction"):
        command(["m is 61 %"], PATTERN, "min = 0.9")
    assert api.best(tmp_path / "run", min="metrics.m=90%")["verdict"] == "fail"


def test_a_metric_with_and_without_a_unit_gives_no_number(command):
    with pytest.raises(InputError, match=r"the budget needs metrics\.m"):
        command(["m is 61 %\nm is 95"], PATTERN)


def test_an_export_keeps_a_metrics_unit(table, dse, tmp_path):
    run = table("accuracy [%]", "91 ± 1", "61", min="metrics.accuracy=90%")
    assert dse("export", run, "-o", tmp_path / "e.csv").returncode == 0
    with pytest.raises(InputError, match="could be a fraction"):
        api.run(tmp_path / "e.csv", out=tmp_path / "again", min="metrics.accuracy=0.9")
    api.run(tmp_path / "e.csv", out=tmp_path / "again", min="metrics.accuracy=90.5%")
    assert api.best(tmp_path / "again")["verdict"] == "too_close"
