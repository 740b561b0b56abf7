"""Components from outside nlo: they train and load when they are named, and are never imported otherwise."""

import json
import os
import pickle
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from harness import DATA, TINY, demo_lines, flags, request_for, run_nlo, train_here
from servers import ray_cluster

from nlo_core import NloError, OutlineModel
from nlo_core.events import ignore
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.settings import outside
from tune_spaces.space import SpaceFile

ROOT = Path(__file__).parents[2]
KDE, BAG = "mypackage.kde:Kde", "mypackage.bag:Bag"
NARROW, COUNTS, GAN = (f"mypackage.networks:{name}" for name in ("Narrow", "Counts", "Gan"))
ALL_FOUR = ["--prior", KDE, "--encoder", BAG, "--decoder", NARROW, "--systems", COUNTS]
BRIEF = {"evaluation.beam": None, "evaluation.interpolations": 0, "decoder.steps": 20}
CHANGES = {"kde.bandwidth": 0.25, "bag.width": 12, "decoder.narrowing": 2, "counts.order": 2}


def options(changes=None):
    return flags({key: json.dumps(value) for key, value in (BRIEF | (changes or {})).items()})


def forget():
    """Leave this process as one that has never heard of the package."""
    for record in (outside._allowed, outside._classes, outside._source_hashes):
        record.clear()
    for name in [name for name in sys.modules if name.partition(".")[0] == "mypackage"]:
        del sys.modules[name]
    Path("mypackage/imported").unlink(missing_ok=True)


@contextmanager
def working_in(folder):
    shutil.copytree(DATA / "mypackage", folder / "mypackage")
    shutil.copy(ROOT / "examples/kde.py", folder / "mypackage")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", [path for path in sys.path if path])  # as the script `nlo` has it
        patch.setattr(sys, "dont_write_bytecode", True)
        yield folder / "mypackage"
        forget()


@pytest.fixture
def package(tmp_path):
    with working_in(tmp_path) as folder:
        yield folder


@pytest.fixture(scope="session")
def all_four(once):
    """A run whose encoder, decoder, prior and baseline are all from outside, trained through Python's `config=`."""

    def train(folder):
        names = {"prior": KDE, "encoder.name": BAG, "decoder.name": NARROW, "systems": [COUNTS]}
        augmented = {"decoder.lexical": True, "augmentation.copies": 0.2, "augmentation.draft_steps": 5}
        tiny = {key: value for key, value in TINY.items() if not re.search("^encoder|steered|pairs", key)}
        with working_in(folder):
            config = tiny | BRIEF | names | CHANGES | augmented
            OutlineModel.train(demo_lines(400), out="run", preset="demo", config=config)

    return once("all-four", train) / "run"


@pytest.fixture(scope="session")
def with_kde(corpus, trained, once):
    """The tiny run, with the example as its second prior."""

    def train(folder):
        with working_in(folder):
            outside.allow([KDE])
            train_here(corpus, shutil.copytree(trained, folder / "run"), {"other_priors": KDE, "evaluation.beam": None})

    return once("with-kde", train) / "run"


def stages(nlo, *arguments):
    """The stages that `nlo train` would run."""
    forget()
    plan = json.loads(nlo("train", *arguments, "--dry-run", "--json").ok().out)
    return {name for name, state in plan["stages"].items() if state != "finished"}


def test_each_kind_trains_with_its_own_settings_and_loads_by_its_own_class(all_four, package):
    config = yaml.safe_load((all_four / "config.yaml").read_text())
    assert {key: config[key.split(".")[0]][key.split(".")[1]] for key in CHANGES} == CHANGES
    rows = json.loads((all_four / "report/metrics.json").read_text())["rows"]
    assert {"outlines", COUNTS} <= {row["system"] for row in rows}
    with pytest.raises(NloError, match=f"--component {NARROW}"):  # although it stored a GRU
        OutlineModel.load(all_four, components=[KDE])
    model = OutlineModel.load(all_four, components=[KDE, NARROW])
    assert len(model.sample(3)) == 3
    for needing, use in [(BAG, lambda: model.encode(["a cat"])), (COUNTS, lambda: model.sample(1, system=COUNTS))]:
        with pytest.raises(NloError, match=f"--component {needing}"):
            use()
    model = OutlineModel.load(all_four, components=[BAG, COUNTS])
    assert model.encode(["a cat"]).shape == (1, 12)
    assert len(model.sample(2, system=COUNTS)) == 2


def test_no_file_makes_nlo_import_a_component(all_four, with_kde, package, nlo, corpus, tmp_path):
    run = shutil.copytree(all_four, tmp_path / "run")
    (written := tmp_path / "written.yaml").write_text(f"prior: {KDE}\n")
    new_run = ["train", corpus, "--out", "new", "--no-ray"]
    for command in [
        ["sample", run],
        ["sample", run / "model"],
        ["reconstruct", run, corpus],
        ["encode", run, corpus, "--out", "vectors.npy"],
        ["evaluate", run],
        ["train", corpus, "--out", run, "--no-ray"],
        [*new_run, "--init", run],
        [*new_run, "--config", run / "config.yaml"],
        [*new_run, "--config", written],
    ]:
        nlo(*command).refused("--component mypackage.")
    with pytest.raises(NloError, match="--component"):
        OutlineModel.train(demo_lines(100), out="new", config=written)
    assert "finished" in nlo("status", run).ok().out
    assert len(nlo("sample", with_kde, "-n", 2).ok().lines) == 2
    assert not (package / "imported").exists()
    assert len(nlo("sample", with_kde, "--prior", KDE, "-n", 2).ok().lines) == 2
    assert (package / "imported").exists()
    assert len(nlo("sample", run, "-n", 2, "--component", KDE, "--component", NARROW).ok().lines) == 2
    nlo("ab", run, "--out", "sheet.csv", "-n", 2, "--systems", f"outlines,{COUNTS}:T=0.9", "--component", COUNTS).ok()


def test_a_logged_model_imports_only_what_the_environment_names(all_four, package, nlo, tmp_path, monkeypatch):
    import mlflow
    import pandas

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/m.db")
    (uri,) = nlo("log-model", all_four / "model", *(f"--component={name}" for name in (KDE, NARROW, COUNTS))).ok().lines
    forget()
    monkeypatch.setattr("mlflow.pyfunc._add_code_from_conf_to_system_path", lambda *_, **__: None)  # keep this nlo
    nlo("sample", uri).refused(f"--component {NARROW}")
    with pytest.raises(NloError, match=f"NLO_COMPONENTS={NARROW}"):
        mlflow.pyfunc.load_model(uri)
    assert not (package / "imported").exists()
    monkeypatch.setenv("NLO_COMPONENTS", f"{KDE},{NARROW}")
    assert len(mlflow.pyfunc.load_model(uri).predict(pandas.DataFrame({"n": [3]}))) == 3


def test_a_changed_setting_or_source_runs_its_stage_again(with_kde, package, nlo, corpus, tmp_path):
    run = shutil.copytree(with_kde, tmp_path / "run")
    command = [corpus, "--out", run, "--component", KDE]
    assert stages(nlo, *command) == set()
    assert stages(nlo, *command, "--set", "kde.bandwidth=0.1") == {"kde", "evaluation"}
    assert stages(nlo, *command, "--set", "other_priors=[]") == {"evaluation"}
    (package / "hashing.py").write_text("# the prior does not import this\n")
    assert stages(nlo, *command) == set()
    source = (package / "kde.py").read_text()
    (package / "kde.py").write_text(source.replace("    sample: Count = 10_000\n", "").replace("kde.sample,", "50,"))
    nlo("train", *command).refused(KDE, "has changed since it was first imported")
    assert stages(nlo, *command) == {"kde", "evaluation"}
    nlo("train", *command).refused(f"{KDE} have changed", "--overwrite")
    nlo("evaluate", run, "--component", KDE).refused("Repeat its `nlo train`")


def test_init_needs_the_components_that_it_keeps_and_follows_the_encoders_source(all_four, package, corpus, tmp_path):
    def vectors_key():
        forget()
        outside.allow([KDE, BAG, NARROW])  # and not the baseline
        request = request_for(corpus, tmp_path / "run", {"init.model": str(all_four)}, base={})
        return request.plan(ignore).vectors.key

    before = vectors_key()
    assert vectors_key() == before
    (package / "hashing.py").write_text("def bucket(word, buckets):\n    return 0\n")
    assert vectors_key() != before


def test_an_edit_to_a_module_that_it_imports_counts_too(package, nlo, corpus):
    def checksums():
        forget()
        command = ["train", corpus, "--out", "run", "--preset", "demo", *ALL_FOUR, "--dry-run", "--json"]
        return dict(json.loads(nlo(*command).ok().out)["settings"]["checksums"])

    before = checksums()
    (package / "hashing.py").write_text("def bucket(word, buckets):\n    return 0\n")
    assert [entry for entry, checksum in checksums().items() if before[entry] != checksum] == [f"source={BAG}"]


def test_a_worker_gets_the_drivers_components_and_refuses_other_source(package):
    outside.allow([KDE])
    pickled = pickle.dumps(settings := resolve_settings("demo", {"prior": KDE, "kde.bandwidth": 0.1}))
    forget()
    assert pickle.loads(pickled).flat() == settings.flat()
    forget()
    (package / "kde.py").write_text((package / "kde.py").read_text().replace("centres +", "centres -"))
    with pytest.raises(NloError, match="differs between nodes"):
        pickle.loads(pickled)


@pytest.mark.parametrize(
    ("key", "values", "target", "decoders"),
    [("kde.bandwidth", [0.1, 0.5], KDE, 1), ("counts.order", [2, 3], COUNTS, 1), ("decoder.narrowing", [1, 2], KDE, 2)],
)
def test_a_sweep_can_search_its_settings(package, key, values, target, decoders):
    outside.allow([KDE, COUNTS, NARROW])
    start = resolve_settings("demo", {"prior": KDE, "systems": COUNTS, "decoder.name": NARROW})
    space = SpaceFile.model_validate({"settings": {key: values}}).around(start)
    assert (space.target(start).kind.name, len(space.decoders())) == (target, decoders)


_PRIOR = """
from mypackage.kde import Count, Kde, KdeSettings, PriorKind
class Settings(KdeSettings):
    {}
class Prior(Kde):
    settings = Settings
class Bare(PriorKind): ...
"""


@pytest.mark.parametrize(
    ("arguments", "line", "words"),
    [
        (["--prior", "mypackage.absent:Kde"], "", "No module named 'mypackage.absent'"),
        (["--prior", "mypackage.kde.py:Kde"], "", "without .py"),
        (["--prior", "mypackage.kde:kde"], "", "kde.py has no class kde"),
        (["--prior", "mypackage/kde.py:Kde"], "", "or MODULE:CLASS"),
        (["--component", "mypackage.kde"], "", "Write MODULE:CLASS"),
        (["--prior", "__main__:Kde"], "", "into a module"),
        (["--prior", BAG], "", "is no prior"),
        (["--encoder", KDE], "", "is no encoder"),
        (["--decoder", KDE], "", "is no decoder"),
        (["--set", f"systems=[{KDE}]"], "", "is no baseline"),
        (["--prior", KDE, "--set", "kde.bandwith=1"], "", "Did you mean 'kde.bandwidth'"),
        (["--prior", KDE, "--set", "kde.bandwidth=0"], "", "Bad setting kde.bandwidth"),
        (["--prior", f"{GAN},wgan"], "", "Two stages are named gan"),
        (["--prior", "mine:Bare"], "pass", "must define title and settings"),
        (["--prior", "mine:Prior"], "1 / 0", "ZeroDivisionError"),
        (["--prior", "mine:Prior"], "size: Count", "need a default for size"),
        (["--prior", "mine:Prior"], "section = 'corpus'", "cannot have the section 'corpus'"),
    ],
)
def test_a_mistake_is_refused_before_ray_starts(package, nlo, corpus, monkeypatch, arguments, line, words):
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    package.with_name("mine.py").write_text(_PRIOR.format(line))
    nlo("train", corpus, "--out", "run", "--preset", "demo", *arguments).refused(words)
    assert not Path("run").exists()


def test_an_encoder_is_not_looked_for_on_the_hub(package, nlo, corpus):
    nlo("encode", "--encoder", BAG, corpus, "--out", "vectors.npy").refused("has to be fitted first")


@pytest.mark.parametrize("name", ["org/model", "s3://bucket/a:b", "runs:/1", "./a:b", "C:\\model", "glove.6B.txt"])
def test_hub_names_paths_and_uris_are_no_addresses(name):
    assert not outside.is_address(name)


@pytest.mark.ray
@pytest.mark.slow
def test_the_manuals_commands_work_from_the_working_folder(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    train, *others = re.findall(r"^nlo (.*)$", (ROOT / "docs/components.md").read_text(), re.M)
    for arguments in [[*shlex.split(train), *options(), "--limit", "600"], *map(shlex.split, others)]:
        assert run_nlo(*arguments, cwd=tmp_path).ok().out


@pytest.mark.ray
@pytest.mark.slow
def test_all_four_kinds_train_on_a_private_ray(package, corpus):
    script = [sys.executable, "-P", "-c", "from ray_jobs.cli import main; main()"]  # -P: the folder is not on the path
    path = os.pathsep.join([str(ROOT), os.environ["PYTHONPATH"]])
    command = [*script, "train", corpus, "--out", "run", *options(CHANGES), *ALL_FOUR]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": path}, timeout=900)
    assert len(OutlineModel.load("run", components=[KDE, NARROW]).sample(3)) == 3


@pytest.mark.ray
@pytest.mark.slow
def test_all_four_kinds_train_in_a_submitted_job(package, corpus, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    command = ["python", "-m", "ray_jobs", "train", corpus, "--out", site / "run", *options(CHANGES), *ALL_FOUR]
    with ray_cluster(site / "home") as cluster:
        cluster.start_head("--num-cpus=2")
        submit = ["ray", "job", "submit", "--working-dir", ".", "--", *command]
        subprocess.run(submit, check=True, env=cluster.environment, timeout=900)
    assert not (package / "imported").exists()  # the job ran on its own copy
    assert len(OutlineModel.load(site / "run", components=[KDE, NARROW]).sample(3)) == 3
