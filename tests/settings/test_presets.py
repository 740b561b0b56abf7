"""The presets' files, and the assembled settings."""

import pickle
import re
from pathlib import Path

import pytest

from nlo_core.pipeline.settings import AllSettings, resolve_settings, validate_settings
from nlo_core.settings import presets
from nlo_core.settings.flat import flatten
from nlo_core.settings.presets import PRESETS


@pytest.mark.parametrize("name", [*PRESETS, "tuned"])
def test_a_preset_lists_only_its_departures(name):
    own = {key: value for key, value in presets._packaged(name).items() if key != "with_decoder"}
    parent = presets._values(own.pop("extends")) if "extends" in own else {}
    inherited = validate_settings({key: value for key, value in parent.items() if "with_decoder" not in key}).flat()
    assert [key for key, value in flatten(own).items() if inherited[key] == value] == []


def test_settings_survive_being_sent_to_a_worker():
    settings = resolve_settings("cpu", {"encoder.layer": 2, "systems": "rnn", "decoder.epochs": 3})
    assert pickle.loads(pickle.dumps(settings)) == settings


def test_the_manual_names_every_setting():
    manual = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    names = {key.rpartition(".")[2] for key in AllSettings().flat()} - {"version"}
    assert [name for name in names if not re.search(rf"[`.]{name}\b", manual)] == []
