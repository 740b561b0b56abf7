"""One real sweep on a private Ray, and what can be done with its folder afterwards."""

import csv
import io
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from glue import write_glue
from harness import flags, run_nlo
from playwright.sync_api import expect
from processes import watched_nlo
from servers import fetch
from tiny_models import save_tiny

from nlo_core import OutlineModel
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.tracking import store

pytestmark = pytest.mark.ray
expect.set_options(timeout=60_000)

SPACE = """
search: grid
objective: {samples: 200, temperature: 1}
halving: {rungs: 2}
settings:
  decoder.noise: [0.9, 0.1]
  gan.critic_learning_rate: [1e-3, 1e30]
  gan.hidden: [16, 32]
"""


@pytest.fixture(scope="module")
def swept(corpus, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    run, space, uri = folder / "run", folder / "space.yaml", f"sqlite:///{folder}/m.db"
    space.write_text(SPACE)
    cache = shutil.copytree(trained / "stages", folder / "cache")
    command = ["sweep", corpus, "--out", run, "--space", space, "--cache", cache, "--tracking-uri", uri]
    command += [*flags({"compute.actors": 1}), "--replicates", 2]
    outcome = run_nlo(*command, "--min-bleu", 0).ok()
    board = json.loads((run / "sweep/leaderboard.json").read_text())
    return SimpleNamespace(run=run, cache=cache, uri=uri, command=[*command, "--min-bleu", 0], outcome=outcome, **board)


def test_diverged_trials_rank_last_and_the_controls_follow(swept):
    states = [row["state"] for row in swept.rows]
    assert states[0] == "complete"
    assert states[4:] == ["diverged"] * 4 + ["control"] * 3
    assert [row["name"] for row in swept.rows[8:]] == ["gaussian", "gaussian", "real"]
    assert all(row[key] is not None for row in swept.rows[:4] for key in ("rppl", "fppl", "frechet", "bleu"))
    assert swept.spread > swept.figures["seed_noise"] > 0
    assert swept.seeds == [1, 2]
    assert [row["mean"] is not None for row in swept.rows] == [state == "complete" for state in states]
    assert not [line for line in swept.outcome.err.splitlines() if any(mark in line for mark in ("INFO", "WARN"))]


def test_the_log_tells_the_decoders_apart(swept):
    trained = re.findall(r"^(decoder.*?) +Train the decoder +done in", swept.outcome.err, re.M)
    assert len(trained) == len(set(trained)) > 1
    assert trained[0] == "decoder, decoder.noise=0.1"
    assert all(re.search(r" seed=[12]$", name) for name in trained[1:])


def test_trials_share_decoders_and_gans(swept):
    def finished(stage):
        return len(list(swept.cache.glob(f"{stage}-*/stage.json")))

    radii = {row["settings"]["decoder.noise"] for row in swept.rows if row["mean"]}
    assert (finished("corpus"), finished("vectors"), finished("decoder")) == (1, 1, 2 + 2 * len(radii))
    assert finished("gan") <= 8  # two widths at two rungs, and under two more seeds, for four trials
    first, second = (decoder["decodings"] for decoder in swept.decoders)
    assert len(first) == len(second) == 4


def test_the_best_settings_name_the_runs_model(nlo, corpus, swept):
    assert OutlineModel.load(swept.run).sample(1)
    plan = RunFolder(Location.parse(swept.run)).plan({})
    assert plan.settings.gan.hidden == swept.rows[0]["settings"]["gan.hidden"]
    assert plan.settings.decoder.noise == swept.rows[0]["settings"]["decoder.noise"]
    options = ["--config", swept.run / "best.yaml", "--cache", swept.cache, "--dry-run"]
    assert "would run" not in nlo("train", corpus, "--out", swept.run, *options).ok().out


def test_the_same_command_again_starts_no_ray_and_adds_no_mlflow_run(nlo, swept):
    assert nlo(*swept.command).ok().out == swept.outcome.out
    client = store.open_store(swept.uri)
    runs = client.search_runs([store.experiment_id(client, swept.uri)], order_by=["metrics.place"])
    *children, parent = runs
    assert [child.data.tags["nlo.trial"] for child in children] == [row["name"] for row in swept.rows[:8]]
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    assert [child.info.status for child in runs] == ["FINISHED"] * 4 + ["FAILED"] * 4 + ["FINISHED"]
    history = client.get_metric_history(children[0].info.run_id, "rung/rppl")
    assert [(point.step, point.value) for point in history][1:] == [(50, swept.rows[0]["rppl"])]
    assert children[0].data.params == {key: str(value) for key, value in swept.rows[0]["settings"].items()}
    assert {"leaderboard.html", "best.yaml", "report.html"} <= {
        artifact.path for artifact in client.list_artifacts(parent.info.run_id)
    }


def test_the_manuals_query_gives_the_winner_whose_values_and_model_the_parent_has(swept):
    import mlflow

    parent = RunFolder(Location.parse(swept.run)).record().tracking.run_id
    (code,) = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[2] / "docs/sweeps.md").read_text(), re.S)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", swept.uri)
        exec(code, found := {"mlflow": mlflow, "parent": parent})
    trials, rows = found["trials"], swept.rows
    assert trials["tags.nlo.trial"][0] == rows[0]["name"]
    complete = [row["rppl"] for row in rows if row["state"] == "complete"]
    assert trials["metrics.valid_rppl"].dropna().tolist() == complete
    assert trials["metrics.decoder/loss"][:4].nunique() == 2
    logged = store.open_store(swept.uri).get_run(parent)
    assert {f"best.{key}": str(value) for key, value in rows[0]["settings"].items()}.items() <= logged.data.tags.items()
    assert logged.data.metrics["best_valid_rppl"] == rows[0]["rppl"]
    assert swept.figures.items() <= logged.data.metrics.items()
    assert {"gain", "control/gaussian/rppl", "control/real/rppl"} <= swept.figures.keys()
    assert "encoder/loss" in logged.data.metrics
    assert len(logged.outputs.model_outputs) == 1


def test_a_stop_ends_a_trial_that_mlflow_has_not_heard_the_end_of(nlo, swept, tmp_path, monkeypatch):
    copy, uri = shutil.copytree(swept.run, tmp_path / "copy"), f"sqlite:///{tmp_path}/other.db"

    def stopped(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("ray_jobs.trials.logger._point", stopped)
    assert nlo(*swept.command, "--out", copy, "--tracking-uri", uri).status == 130
    client = store.open_store(uri)
    assert [run.info.status for run in client.search_runs([store.experiment_id(client, uri)])] == ["FINISHED", "KILLED"]


def test_compare_writes_the_trials_and_the_papers_table_1(nlo, swept):
    def table(*options):
        return list(csv.DictReader(io.StringIO(nlo("compare", swept.run, "--format", "csv", *options).ok().out)))

    assert [row["trial"] for row in table()] == [row["name"] for row in swept.rows]
    assert float(table()[0]["RPPL over new seeds"]) == swept.rows[0]["mean"]
    expected = {(decoder["settings"]["decoder.noise"], decoder["bleu"]) for decoder in swept.decoders}
    assert [(float(row["noise"]), float(row["BLEU-4"])) for row in table("--table", 1)] == sorted(expected)


def test_json_has_the_leaderboard(nlo, swept):
    assert json.loads(nlo(*swept.command, "--json").ok().out)["leaderboard"]["rows"] == swept.rows
    assert json.loads(nlo(*swept.command, "--json", "--dry-run").ok().out)["trials"] == {"ended": 8, "wanted": 8}


def test_a_finished_sweep_can_be_logged_to_another_store(nlo, swept, tmp_path):
    copy, uri = shutil.copytree(swept.run, tmp_path / "copy"), f"sqlite:///{tmp_path}/other.db"
    nlo(*swept.command, "--out", copy, "--tracking-uri", uri).ok()
    client = store.open_store(uri)
    assert len(client.search_runs([store.experiment_id(client, uri)])) == 9


def cells(page, column):
    """The texts of one column of MLflow's table, from the top down."""
    rows = page.locator(f'.ag-cell[col-id*="{column}"]')
    expect(rows.first).to_be_visible()
    found = rows.evaluate_all(
        "cells => cells.map(cell => [+cell.parentElement.getAttribute('row-index'), cell.innerText])"
    )
    return [text.splitlines()[-1] for _, text in sorted(found)]


@pytest.mark.slow
def test_mlflows_page_opens_on_the_trials_or_the_replicates(nlo, swept, replicated, browser, tmp_path):
    copy = shutil.copytree(replicated, tmp_path / "run")
    nlo("evaluate", copy, "--tracking-uri", swept.uri).ok()  # so that one server has both
    page = browser.new_page(viewport={"width": 2600, "height": 1000})
    page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
    with watched_nlo(tmp_path, "ui", swept.run) as running:
        ((link, server),) = running.until(lambda: re.findall(r"((http://127.0.0.1:\d+)/#\S+)", running.out))
        running.until(lambda: fetch(f"{server}/health"), timeout=180)
        page.goto(link)
        complete = sorted((row for row in swept.rows if row["state"] == "complete"), key=lambda row: row["rppl"])
        assert list(map(float, cells(page, "valid_rppl")[: len(complete)])) == [row["rppl"] for row in complete]
        assert cells(page, "gan.hidden")[0] == str(complete[0]["settings"]["gan.hidden"])
        assert "trial 3: gan.critic_learning_rate=1e+30 gan.hidden=32" in cells(page, "Run Name")
        page.locator("label:has(input[value=CHART])").click()
        for axis in ("gan.hidden", "decoder.noise", "valid_rppl"):
            expect(page.locator(".parcoords")).to_contain_text(axis)
        page.get_by_text(f"trial {swept.rows[0]['name']}:").first.click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        expect(page.frame_locator("iframe").get_by_text("Fluency against coverage")).to_be_visible()
        page.get_by_text("samples.json").first.click()
        first_sample = json.loads((swept.run / "report/metrics.json").read_text())["samples"][0]["text"]
        expect(page.get_by_text(first_sample).first).to_be_visible()

        page.goto("about:blank")
        page.goto(re.search(r"http\S+", nlo("ui", copy, "--tracking-uri", server).ok().out)[0])
        scores = list(map(float, cells(page, "rppl")))
        assert (len(scores), scores) == (2, sorted(scores))
        assert cells(page, "Run Name") == [f"run, seed={seed}" for seed in cells(page, "seed")]


@pytest.mark.slow
def test_a_sweep_over_encoders_ends_in_one_table(nlo, corpus, trained, tmp_path):
    (space := tmp_path / "space.yaml").write_text(
        "{search: grid, objective: {samples: 50}, halving: {rungs: 1}, settings: {encoder.name: [gru, lsa]}}"
    )
    run = tmp_path / "run"
    options = ["--cache", shutil.copytree(trained / "stages", tmp_path / "cache"), "--workers", 1, "--concurrent", 1]
    options += ["--replicates", 0]
    run_nlo("sweep", corpus, "--out", run, *flags(), "--space", space, "--min-bleu", 0, *options).ok()
    command = ["probe", run, "--every-encoder", "--glue", write_glue(tmp_path / "glue"), "--tasks", "SST-2"]
    board = json.loads((run / "sweep/leaderboard.json").read_text())["rows"][:2]
    found = [(each["encoder"], each["bleu"], each["rppl"]) for each in json.loads(nlo(*command, "--json").ok().out)]
    assert found == [(row["settings"]["encoder.name"], row["bleu"], row["rppl"]) for row in board]
    assert nlo(*command).ok().lines[1].split()[-3:] == ["sentences/s", "SST-2", "accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize(("subject", "key"), [("rnn", "learning_rate"), ("gmm", "spread")])
def test_a_sweep_of_another_subject_at_a_matched_fppl(corpus, trained, tmp_path, subject, key):
    (space := tmp_path / "space.yaml").write_text(
        f"{{search: grid, objective: {{samples: 200, fppl: 3}}, settings: {{{subject}.{key}: [0.01, 0.03]}}}}"
    )
    run = tmp_path / "run"
    options = ["--cache", shutil.copytree(trained / "stages", tmp_path / "cache"), "--concurrent", 1, "--replicates", 2]
    run_nlo("sweep", corpus, "--out", run, *flags(), "--space", space, *options).ok()
    first, second, *_, real = json.loads((run / "sweep/leaderboard.json").read_text())["rows"]
    assert (first["state"], second["state"]) == ("complete", "complete")
    assert first["fppl"] == pytest.approx(3 * real["fppl"], rel=0.15)
    settings, model = RunFolder(Location.parse(run)).plan({}).settings, OutlineModel.load(run)
    assert getattr(getattr(settings, subject), key) == first["settings"][f"{subject}.{key}"]
    assert subject in (model.systems[-1], model.priors[0])


@pytest.mark.slow
def test_a_pretrained_decoder_is_swept_on_two_workers(corpus, trained, tmp_path):
    (space := tmp_path / "space.yaml").write_text(
        "{search: grid, objective: {samples: 50}, halving: {rungs: 1}, settings: {decoder.lora_rank: [2, 4]}}"
    )
    own = {"decoder.lexical": True, "decoder.keep_bleu": 0.65, "decoder.steps": 20, "compute.decoder_workers": 2}
    options = ["--decoder", save_tiny(tmp_path / "gpt2", "gpt2"), "--space", space, "--min-bleu", 0]
    options += ["--replicates", 0]
    options += ["--cache", shutil.copytree(trained / "stages", tmp_path / "cache")]
    run_nlo("sweep", corpus, "--out", run := tmp_path / "run", *flags(own), *options).ok()
    first, second, *_ = json.loads((run / "sweep/leaderboard.json").read_text())["rows"]
    assert (first["state"], second["state"]) == ("complete", "complete")
    assert RunFolder(Location.parse(run)).plan({}).settings.decoder.lora_rank == first["settings"]["decoder.lora_rank"]
    assert len(OutlineModel.load(run).sample(2)) == 2


@pytest.mark.parametrize("change", [["--space", "gan"], ["--seed", 1], ["--min-bleu", 5]])
def test_another_sweep_does_not_replace_this_one_unasked(nlo, swept, change):
    nlo(*swept.command, *change).refused("another corpus, space or settings", "--overwrite")
