"""What `lint-imports` cannot see: that a component stays in its own file."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from nlo_core.baselines import BASELINES
from nlo_core.decoders import DECODERS
from nlo_core.encoders import ENCODERS
from nlo_core.priors import PRIORS

ROOT = Path(__file__).parents[1]
SOURCES = [file for package in ("nlo_core", "ray_jobs", "tune_spaces") for file in (ROOT / package).rglob("*")]
TABLES = {"encoders": ENCODERS, "decoders": DECODERS, "priors": PRIORS, "baselines": BASELINES}
DEFAULTS = {
    "gru": "the encoder and the decoder",
    "wgan": "the prior",
    "flow": "the prior for pairs, where the preset's takes none",
    "lsa": "the Frechet distance's encoder",
    "transformer": "a decoder and a baseline",
    "lstm": "the system that `nlo ab` compares outlines with",
}
SHARED = {
    "ppca": {"networks/ppca.py"},
    "ngram": {"baselines/nnlm.py"},
    "gpt": {"networks/causal_lm.py", "reading/chats.py"},
}
"""Files that hold a component's network for another too, or build on it. In chat logs, "gpt" is a speaker."""


@pytest.mark.parametrize("name", sorted({name for table in TABLES.values() for name in table} - DEFAULTS.keys()))
def test_only_its_own_file_and_its_table_name_a_component(name):
    folders = [folder for folder, table in TABLES.items() if name in table]
    own = {f"{folder}/{file}.py" for folder in folders for file in (name, "__init__")} | SHARED.get(name, set())
    mention = rf"""[`"']{name}[`"'.]|\b({"|".join(folders)})\.{name}\b|class {name.title()}\("""
    sources = (file for file in SOURCES if file.name != "migrate.py")  # which knows what earlier releases had
    naming = (file for file in sources if file.suffix in (".py", ".jinja") and re.search(mention, file.read_text()))
    assert {f"{file.parent.name}/{file.name}" for file in naming} == own


def test_the_tasks_that_only_handle_text_import_no_torch():
    modules = "nlo_core.pipeline.stages.corpus, nlo_core.pipeline.stages.tokens, nlo_core.pipeline.pieces, "
    modules += "nlo_core.corpus.neighbours, nlo_core.evaluation.copies, ray_jobs.data, ray_jobs.pool"
    program = f"import sys, {modules}; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
