import json

import pytest


def test_measure_saves_a_trace_that_analyze_reads(dse, tmp_path):
    flags = ["--meter", "ppk2", "--port", "sim", "--voltage", "3V", "--marker", "D0"]
    live = dse("measure", *flags, "--duration", "200ms", "-o", "a.trace", "--json")
    saved = dse("analyze", "a.trace", "--plot", "a.png", "--json")
    for found in map(json.loads, (live.stdout, saved.stdout)):
        # The simulated load is 10 mA for 2 ms, then 0.1 mA for 3 ms.
        expected = {
            "samples": 20_000, "lost_samples": 0, "duration_s": 0.2, "mean_current_ma": 4.06,
            "average_power_mw": 12.18, "active_power_mw": 30, "energy_uj": 60,
        }  # fmt: skip
        assert {key: found[key] for key in expected} == pytest.approx(expected, rel=0.01)
        assert (found["provenance"], found["warnings"]) == ("simulated", [])
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_an_mlperf_transcript_gives_its_published_throughput(dse, shared_data):
    done = dse("analyze", shared_data / "captures/energyrunner_u575_kws_performance", "--json")
    found = json.loads(done.stdout)
    assert (round(found["inferences_per_s"], 3), found["energy_uj"]) == (34.416, None)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("measure --meter ppk2 --port sim", 2, "there is no default"),
        ("measure --meter ppk2 --port sim --voltage 3", 2, "--voltage: 3 has no unit"),
        ("measure --meter ppk2 --port ./nowhere --voltage 3V", 3, "cannot open the port"),
        ("analyze nowhere.csv", 2, "nowhere.csv"),
        ("analyze a.csv --plot a.doc", 2, "--plot"),
    ],
)
def test_one_message_and_its_status(dse, arguments, status, message):
    done = dse(*arguments.split())
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr
