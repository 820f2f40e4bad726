import re

import pytest

from power.errors import InputError
from targets.device import PROFILES, load_device, parse_device, profile_names

REFERENCE = (PROFILES / "ethos-u55-128.toml").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", profile_names())
def test_every_figure_of_a_profile_says_where_it_is_from(name):
    device = load_device(name)
    assert device.name == name
    assert device.sources
    marks = re.findall(r"\{ (?:published|fitted|assumed) = ", device.text)
    defaults = [
        f for f in device.figures().values() if f.basis == "published" and f.value in (0, 1)
    ]
    assert len(marks) >= len(device.figures()) - len(defaults)
    assert all(f.spread > 0 for f in device.figures().values() if f.basis == "assumed")


def test_a_figure_without_a_mark_counts_as_assumed():
    device = parse_device(REFERENCE.replace('{ published = "500 MB/s" }', '"1 GB/s"'), "mine.toml")
    assert device.memories["flash"].bandwidth.value == 1e9
    assert device.memories["flash"].bandwidth.basis == "assumed"


def test_a_profile_saved_by_notepad_is_the_same(tmp_path):
    (tmp_path / "mine.toml").write_bytes(REFERENCE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_device("mine.toml", tmp_path).figures() == load_device("ethos-u55-128").figures()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1.5 mW"', "1.5", "power.static: 1.5 has no unit"),
        ("static = { assumed", "static = { asumed", "did you mean assumed"),
        ("[backends.portable]", "[backends.portabel]", "did you mean portable"),
        ('"100 MHz"', '"300 MHz"', "slowest clock to the fastest"),
        ('"500 MB/s"', '"0 MB/s"', "memories.flash.bandwidth: .* above zero"),
        ('"0.7 V"', '"0 V"', "voltage: .* above zero"),
        ("read_only = true", "read_only = 2", "memories.flash.read_only"),
        ("[memories.sram]", "[memories.sram]\nread_only = true", "one that can be written"),
        ('cortex-m55"', 'cortex-m55"\nparallel_share = 2', "parallel_share: .* at most 1"),
        ("[sleep.sleep]", "[sleep.none]", "none is what not sleeping is called"),
    ],
)
def test_a_wrong_profile_gets_one_message(old, new, message):
    assert old in REFERENCE
    with pytest.raises(InputError, match=f"^mine.toml: .*{message}"):
        parse_device(REFERENCE.replace(old, new, 1), "mine.toml")


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match="did you mean ra8p1"):
        load_device("ra8p")
