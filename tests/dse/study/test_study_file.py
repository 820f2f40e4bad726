import pytest

from dse.study.file import load_study
from dse.study.setup import set_up
from power.errors import InputError

STUDY = """\
[budget]
latency = "3 ms"
average_power = "25 mW"

[model]
source = "stages.csv"

[device]
profile = "imxrt700"

[space]
core_clock = { from = "100 MHz", to = "200 MHz", step = "50 MHz" }
backend.net = ["npu", "cmsis_nn"]
sleep = ["none", "deep_sleep"]
unused_domains = "off"
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "stages.csv").write_text("stage,backend,cycles\nnet,npu,400000\n")

    def read(text, encoding="utf-8"):
        (tmp_path / "study.toml").write_bytes(text.encode(encoding))
        return set_up(load_study(tmp_path / "study.toml"), print)

    return read


def values(setup):
    return {knob.name: knob.values for knob in setup.space.knobs}


def test_a_range_of_clocks_gains_each_voltage_steps_top(read):
    assert values(read(STUDY))["core_clock"] == (100e6, 110e6, 150e6, 192e6, 200e6)


def test_knobs_left_out_take_the_devices_values(read):
    found = values(read(STUDY.partition("[space]")[0]))
    assert found["sleep"] == ("none", "sleep", "deep_sleep")
    assert max(found["core_clock"]) == 325e6


def test_own_knobs_and_rules(read):
    rules = '[{ sleep = "deep_sleep", core_clock = { to = "110 MHz" } }, { gain = 0.2 }]'
    space = read(f"{STUDY}gain = {{ from = 0.1, to = 0.3, step = 0.1 }}\nexclude = {rules}").space
    assert space.knobs[-1].values == (0.1, 0.2, 0.3)
    assert len(space.listed) == (5 * 2 - 2) * 2 * 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (STUDY.replace("\n", "\r\n"), "utf-8-sig"),
        (STUDY.replace("\n", "\r"), "utf-8"),
        (STUDY.replace("3 ms", "3000 μs"), "utf-8"),
        (STUDY.replace("3 ms", "3\u00a0ms").replace("25 mW", "0.025W"), "utf-8"),
        (STUDY.replace("MHz", "mhz").replace('"npu"', '"NPU"').replace("imxrt", "IMXRT"), "utf-8"),
    ],
)
def test_saved_another_way_it_reads_the_same(read, text, encoding):
    plain, other = read(STUDY), read(text, encoding)
    assert (other.study.budget, values(other)) == (plain.study.budget, values(plain))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_study_that_is_not_utf_8_is_refused(read, encoding):
    with pytest.raises(InputError, match="save the file as UTF-8"):
        read(STUDY.replace("3 ms", "3000 µs"), encoding)


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("latency", "latncy", "budget.latncy: unknown key; did you mean latency?"),
        ("[space]", "[spaces]", "spaces: unknown key; did you mean space?"),
        ('"3 ms"', "3", 'budget.latency: 3 has no unit; write it like "3 ms"'),
        ('"3 ms"', '"3 mW"', "is a power, not a time"),
        ('"3 ms"', '"2,5 ms"', "has a comma"),
        ('"3 ms"', '"-3 ms"', "must be above zero"),
        ('"3 ms"', "3 ms", "not valid TOML"),
        ("average_power", "power", "say which power"),
        ("200 MHz", "400 MHz", "core_clock: 400 MHz is above the 325 MHz that imxrt700 allows"),
        ("50 MHz", "1 Hz", "use a larger step"),
        ("core_clock", "core_clok", "did you mean core_clock?"),
        ("backend.net", "backend.nett", "did you mean backend.net?"),
        ('"deep_sleep"', '"deepsleep"', "did you mean deep_sleep?"),
        ('["none", "deep_sleep"]', "[]", "give from 1"),
        ("imxrt700", "imxrt70", "did you mean imxrt700?"),
        ("stages.csv", "absent.csv", "absent.csv"),
        ("unused_domains", 'exclude = [{ backend.net = ["npu", "cmsis_nn"] }]\n#', "leave no"),
        ("unused_domains", 'exclude = [{ slep = "none" }]\n#', "did you mean sleep?"),
        ("unused_domains", "gain = [nan]\n#", "is no value"),
        ("unused_domains", "#" * 2**20, "1 MiB"),
        ("unused_domains", "".join(f"k{n} = [1, 2, 3]\n" for n in range(40)) + "#", "fix some"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_gets_one_message_that_says_where(read, tmp_path, old, new, said):
    with pytest.raises(InputError) as caught:
        read(STUDY.replace(old, new))
    message = str(caught.value)
    assert said in message and message.startswith(str(tmp_path)) and "\n" not in message
