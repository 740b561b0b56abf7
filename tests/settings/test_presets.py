"""The presets' files, and the assembled settings."""

import pickle
import re
from pathlib import Path

import pytest

from nlo_core.pipeline.settings import AllSettings, resolve_settings, validate_settings
from nlo_core.settings import presets
from nlo_core.settings.fields import Optimisation
from nlo_core.settings.flat import flatten
from nlo_core.settings.presets import PRESETS


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_lists_only_its_departures(name):
    own = {key: value for key, value in presets._packaged(name).items() if key != "with_decoder"}
    parent = presets._values(own.pop("extends")) if "extends" in own else {}
    inherited = validate_settings({key: value for key, value in parent.items() if "with_decoder" not in key}).flat()
    assert [key for key, value in flatten(own).items() if inherited[key] == value] == []


def test_settings_survive_being_sent_to_a_worker():
    settings = resolve_settings("cpu", {"encoder.layer": 2, "systems": "rnn", "decoder.epochs": 3})
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_the_defaults_are_the_cpu_preset():
    assert AllSettings() == resolve_settings("cpu", {})


def test_the_manuals_tables_have_every_setting_under_its_own_section_and_no_other():
    manual, listed = (Path(__file__).parents[2] / "docs/settings.md").read_text(), set()
    keys, lengths = manual.partition("## Keys")[2].split("## Length of training")
    for row in re.findall(r"^\| (`.*?) \|", keys, re.M):
        section = ""
        for name in re.findall(r"`(.*?)`", row):  # a name with no dot is in the section of the one before it
            section = name.rpartition(".")[0] or section
            listed.add(f"{section}.{name.rpartition('.')[2]}".lstrip("."))
    shared = {name for row in re.findall(r"^\| (`.*?) \|", lengths, re.M) for name in re.findall(r"`(.*?)`", row)}
    trained = [name for name, section in AllSettings() if isinstance(section, Optimisation)]
    assert listed | {f"{section}.{name}" for section in trained for name in shared} == AllSettings().flat().keys()
