"""`nlo train --seeds` and `nlo compare`."""

import csv
import io
import json
import re
import shutil
import statistics

import pytest
from harness import flags
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from nlo_core import OutlineModel
from nlo_core.corpus.spreadsheets import restored
from nlo_core.evaluation.comparing.table import Figure, Table, as_csv, as_latex, as_markdown
from nlo_core.metrics.intervals import margin_of_gaps, mean_of
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.tracking import store

HOSTILE = "=1+1 | <b>*x*_y_ \\input{z} 100% $&# [a](b) `c` ~^"


def metrics_of(run):
    return json.loads((run / "report/metrics.json").read_text())


def as_rows(outcome):
    return list(csv.DictReader(io.StringIO(outcome.ok().out)))


def test_intervals_equal_scipys():
    first, second = [183.6, 187.4, 191.5], [182.2, 180.1, 185.0]
    mean, margin = mean_of(first)
    assert (mean - margin, mean + margin) == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())
    low, high = stats.ttest_ind(first, second).confidence_interval(1 - 0.05 / 3)
    assert margin_of_gaps([first, second], 3) == pytest.approx((high - low) / 2)


class TestReplicates:
    def test_they_share_what_no_seed_changes_and_each_is_the_run_of_its_seed(self, replicated, trained):
        counts = {name: len(list(replicated.glob(f"stages/{name}-*"))) for name in ("corpus", "tokens", "decoder")}
        assert counts == {"corpus": 1, "tokens": 1, "decoder": 2}
        assert metrics_of(replicated / "seeds/0")["rows"] == metrics_of(trained)["rows"]
        root, first, second = (
            OutlineModel.load(replicated / at).sample(3, seed=0) for at in ("", "seeds/0", "seeds/4")
        )
        assert root == first != second

    def test_the_status_has_a_row_for_each_seeds_stage(self, nlo, replicated):
        stages = json.loads(nlo("status", replicated, "--json").ok().out)["stages"]
        names = [stage["name"] for stage in stages if stage["name"].startswith(("corpus", "decoder"))]
        assert names == ["corpus", "decoder", "decoder, seed 4"]
        assert {stage["state"] for stage in stages} == {"finished"}

    def test_the_report_and_the_parent_run_have_each_figures_mean_and_interval(self, replicated):
        values = [metrics_of(replicated / f"seeds/{seed}")["reconstruction_bleu"] for seed in (0, 4)]
        figure = metrics_of(replicated)["replicates"]["figures"]["reconstruction_bleu"]
        assert figure == {"values": values, "mean": statistics.fmean(values), "margin": mean_of(values).margin}
        assert "Over 2 seeds" in (replicated / "report/report.html").read_text()
        tracking = RunFolder(Location.parse(replicated)).tracking()
        client = store.open_store(tracking.uri)
        parent = client.get_run(tracking.run_id)
        assert parent.data.metrics["reconstruction_bleu"] == figure["mean"]
        assert parent.data.metrics["high/reconstruction_bleu"] == figure["mean"] + figure["margin"]
        children = client.search_runs([parent.info.experiment_id], f"tags.mlflow.parentRunId = '{tracking.run_id}'")
        scores = {child.info.run_name: child.data.metrics["reconstruction_bleu"] for child in children}
        assert scores == {"run, seed=0": values[0], "run, seed=4": values[1]}

    @pytest.mark.slow
    def test_a_moved_run_keeps_its_seeds_and_adds_a_baseline_to_each(self, nlo, corpus, replicated, tmp_path):
        run, uri = shutil.copytree(replicated, tmp_path / "moved"), f"sqlite:///{tmp_path}/m.db"
        command = ["train", corpus, "--out", run, "--no-ray", "--systems", "ngram", "--tracking-uri", uri]
        planned = nlo(*command, "--dry-run", "--json").ok()
        assert [name for name, state in json.loads(planned.out)["stages"].items() if state != "finished"][-1] == (
            "evaluation, seed 4"
        )
        assert "means over 2 seeds" in nlo(*command).ok().out
        assert "ngram/T_1.0/rppl" in metrics_of(run)["replicates"]["figures"]
        assert len(list(run.glob("stages/decoder-*"))) == 2
        assert "means over 2 seeds" in nlo("evaluate", run).ok().out
        client = store.open_store(uri)
        assert len(client.search_runs([store.experiment_id(client, uri)])) == 3
        nlo(*command, "--seed", 0, "--seeds", "0").refused("not both")
        nlo(*command, "--seeds", "0").ok()
        assert "replicates" not in metrics_of(run)

    @pytest.mark.parametrize(
        ("seeds", "words"),
        [("0,0", "twice"), ("0-2", "whole numbers"), ("", "whole numbers"), ("0,9999999999", "seed")],
    )
    def test_bad_seeds_are_refused_before_any_work(self, nlo, corpus, tmp_path, seeds, words):
        nlo("train", corpus, "--out", tmp_path / "run", *flags(), "--seeds", seeds).refused(words)
        assert not (tmp_path / "run").exists()


@pytest.fixture
def other(trained, tmp_path):
    """Makes a copy of the tiny run's results, under a hostile name and with some of its protocol changed."""

    def make(**protocol):
        run, metrics = tmp_path / HOSTILE, metrics_of(trained)
        (run / "report").mkdir(parents=True)
        metrics["protocol"] |= protocol
        for row in (*metrics["rows"], *metrics["comparison"]["rows"]):
            row |= {key: value / 2 for key, value in row.items() if key.startswith("rppl") and value}
        (run / "report/metrics.json").write_text(json.dumps(metrics))
        (run / "config.yaml").write_text((trained / "config.yaml").read_text().replace("noise: 0.9", "noise: 0.3"))
        return run

    return make


class TestCompare:
    def test_runs_are_ranked_with_the_settings_that_differ(self, nlo, trained, other):
        best, second = as_rows(nlo("compare", trained, other(), "--format", "csv"))
        assert (restored(best["run"]), second["run"]) == (HOSTILE, "run")
        assert list(best)[:3] == ["run", "seeds", "decoder.noise"]
        assert list(best)[3].startswith(("RPPL", "FPPL"))
        assert float(second["BLEU-4"]) == metrics_of(trained)["reconstruction_bleu"]

    @pytest.mark.parametrize(
        ("protocol", "words"),
        [
            ({"samples": 7}, "number of samples"),
            ({"reference_digest": "x"}, "reference text"),
            ({"version": 2}, "protocol"),
        ],
    )
    def test_scores_that_were_measured_differently_are_not_ranked(self, nlo, trained, other, protocol, words):
        run = other(**protocol)
        nlo("compare", trained, run).refused("cannot be ranked", words)
        listed = nlo("compare", trained, run, "--unranked").ok()
        assert listed.lines[2].startswith("| run |")
        assert "not comparable" in listed.out

    def test_replicates_have_a_row_each_and_mlflow_gives_the_same_table(self, nlo, replicated):
        *seeds, mean = as_rows(nlo("compare", replicated, "--format", "csv"))
        assert [row["seed"] for row in seeds] == ["0", "4"]
        assert float(mean["RPPL at T=1 low"]) < min(float(row["RPPL at T=1"]) for row in seeds)
        tracking = RunFolder(Location.parse(replicated)).tracking()
        logged = nlo("compare", f"runs:/{tracking.run_id}", "--tracking-uri", tracking.uri)
        assert logged.ok().out == nlo("compare", replicated).out
        nlo("compare", "runs:/absent", "--tracking-uri", tracking.uri).refused("Cannot find")

    def test_the_papers_tables(self, nlo, trained, everything, other):
        rows = as_rows(nlo("compare", trained, other(), "--table", 1, "--format", "csv"))
        assert [row["noise"] for row in rows] == ["0.3", "0.9"]
        nlo("compare", trained, "--table", 1).refused("sweep of decoder.noise")
        rows = {row["system"]: row for row in as_rows(nlo("compare", everything, "--table", 6, "--format", "csv"))}
        expected = next(
            row for row in metrics_of(everything)["rows"] if (row["system"], row["decoding"]) == ("lstm", "T=1.0")
        )
        assert float(rows["lstm"]["RPPL at T=1.0"]) == expected["rppl"]
        assert (rows["lstm"]["RPPL at beam=5"], bool(rows["outlines"]["RPPL at beam=5"])) == ("", True)

    def test_table_1_tells_a_decoder_of_many_radii_from_one_of_a_single_radius(self, nlo, trained, other):
        config = other() / "config.yaml"
        assert "trained at" not in nlo("compare", trained, config.parent, "--table", 1).ok().out
        config.write_text(config.read_text().replace("keep_bleu: null", "keep_bleu: 0.65"))
        rows = as_rows(nlo("compare", trained, config.parent, "--table", 1, "--format", "csv"))
        assert [row["trained at"] for row in rows] == ["all radii up to twice that", "that radius"]

    def test_what_is_no_finished_run_is_refused(self, nlo, trained, tmp_path, other):
        nlo("compare", tmp_path / "absent").refused("no run")
        nlo("compare", trained / "model").refused("no report")
        nlo("compare", trained, "--format", "html").refused("markdown, csv, latex")
        ((run := other()) / "report/metrics.json").write_text("{}")
        nlo("compare", run).refused("damaged")


TEXTS = st.text("ab _*|<>[]()`\\&~$#!=+-@\"',\n{}%^", min_size=1, max_size=12).filter(str.strip)


@given(TEXTS)
def test_text_stays_text_in_markdown_and_csv(text):
    table = Table(["name", "score"], [[text, Figure(1, 0.5)]])
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(as_markdown(table))
    cell = [token for token in tokens if token.type == "inline"][2]
    assert {child.type for child in cell.children} == {"text"}
    assert "".join(child.content for child in cell.children) == " ".join(text.split())
    _, row = csv.reader(io.StringIO(as_csv(table)))
    assert [restored(row[0]), *row[1:]] == [text, "1", "0.5", "1.5"]
    assert row[0][0] not in "=+-@"


@given(TEXTS)
def test_text_brings_no_command_into_latex(text):
    row = as_latex(Table(["name", "share"], [[text, Figure(0.5, None, ".0%")]], [text])).splitlines()[5]
    rest = re.sub(r"\\text[a-z]+\{\}|\\[&%$#_{}]|\{[\[\]*]\}", "", row.removesuffix(r" & 50\% \\"))
    assert not set(rest) & set("\\&%$#_{}~^[]*")
