"""What to try next: a remedy for the verdict's worst fault, as a command that can be pasted."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nlo_core.corpus.arguments import shard_arguments
from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders.kind import PretrainedKind
from nlo_core.evaluation.report.verdict import CONTROLS, Fault, Row, faults, findings, sampled_row, temperature_of
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.events import Point
from nlo_core.priors import PRIORS
from nlo_core.settings.run import CorpusSettings
from nlo_core.storage.location import Location

_SMALL_CORPUS = 50_000
"""With fewer sentences, a decoder that learns from the corpus alone does not learn the language."""
_WARMER = 0.2
_CANDIDATES = 32


class Advice(NamedTuple):
    why: str
    command: str


class RunPaths(NamedTuple):
    """What a command needs in order to name a run, and to train another like it."""

    root: Location
    config: Location
    cache: Location
    corpus_arguments: Sequence[str]
    """Empty if the run has no record of the user's files."""


@dataclass(frozen=True)
class Adviser:
    run: TrainedRun
    paths: RunPaths
    metrics: Row
    decoder_curve: Sequence[Point]

    def advice(self) -> Advice:
        if self.run.survey.synthetic:
            return self._sample("This corpus is synthetic, so read some more samples, and then train on your own text.")
        if not (wrong := faults(findings(self.metrics))):
            return self._sweep("Nothing is plainly wrong. The noise radius trades fluency against control.")
        if self.run.settings.preset == "demo":
            return self._with_preset("The demo preset is only a quick look.", "cpu")
        return self._remedy(wrong[0].fault)

    def _remedy(self, fault: Fault) -> Advice:
        run, decoder = self.run, self.run.settings.decoder
        from_scratch = run.encoder.can_encode and not decoder_kind(decoder.name).outside_data
        small = run.corpus_summary["sentences"]["train"] < _SMALL_CORPUS
        if fault in ("bland", "narrow", "copies"):
            warmer = f"{temperature_of(sampled_row(self.metrics)) + _WARMER * (not run.settings.sampling.beam):g}"
            return self._sample("A higher temperature gives more variety and fewer copies.", "--temperature", warmer)
        if fault in CONTROLS:
            return self._other_prior()
        if fault == "labels" and decoder.noise:
            why = "The decoder's noise washes the label out of a vector, so train with less."
            return self._with_changes(why, "less-noise", "--set", f"decoder.noise={decoder.noise / 2:g}")
        if fault in ("garbled", "unproven") and from_scratch and small:
            return self._with_preset("A pretrained decoder knows the language already.", "pretrained")
        if fault == "unproven":
            return self._sample("The scores leave this open, so judge more samples yourself.")
        if run.settings.minutes:
            return self._longer()
        if fault == "vector" and from_scratch and not decoder.lexical:
            return self._with_preset("This preset trains the decoder to follow its vector.", "embeddings")
        if fault == "vector" and from_scratch and run.settings.evaluation.candidates == 1:
            why = "Search gets vectors back to text more exactly than greedy decoding. This measures by how much."
            return _advice(why, "evaluate", self.paths.root, "--set", f"evaluation.candidates={_CANDIDATES}")
        return self._longer()

    def _longer(self) -> Advice:
        if minutes := self.run.settings.minutes:
            why = "The networks were sized for the time, so give them more."
            return self._with_changes(why, "longer", "--minutes", f"{4 * minutes:g}")
        losses = [point["valid_loss"] for point in self.decoder_curve if "valid_loss" in point]
        if losses and losses[-1] > min(losses):
            return self._sweep(
                "The decoder has learnt all that this much text can teach it, so more text would help most. With no "
                "more, look for a better noise radius."
            )
        steps = f"decoder.steps={2 * int(self.decoder_curve[-1]['step'])}"
        return self._with_changes("The decoder was still improving, so train it for longer.", "longer", "--set", steps)

    def _other_prior(self) -> Advice:
        trained, survey = self.run.settings.priors, self.run.survey
        able = [
            name
            for name, kind in PRIORS.items()
            if (kind.takes_given or not survey.paired) and (kind.takes_labels or not survey.labelled)
        ]
        if untried := [name for name in able if name not in trained]:
            why = "Compare the other priors, which need no new encoder or decoder."
            return self._with_changes(why, "priors", "--prior", ",".join([*trained, *untried]))
        decoding = sampled_row(self.metrics)["decoding"]
        rivals = [row for row in self.metrics["rows"] if row["system"] in trained[1:] and row["decoding"] == decoding]
        best = min([sampled_row(self.metrics), *rivals], key=lambda row: row["rppl"])["system"]
        if best in trained:
            return self._sample("Of this model's priors, this one covers the text best.", "--prior", best)
        return self._sweep("No other prior does better. The noise radius decides how much a prior matters.")

    def _sample(self, why: str, *options: str) -> Advice:
        return _advice(why, "sample", self.paths.root, "-n", 20, *options)

    def _sweep(self, why: str) -> Advice:
        return self._with_changes(why, "sweep", "--space", "noise", command="sweep")

    def _with_changes(self, why: str, name: str, *options: str, command: str = "train") -> Advice:
        """A new run with this run's settings but for `options`. It shares the stages that stay the same."""
        return self._new_run(why, command, name, "--config", self.paths.config, *options, "--cache", self.paths.cache)

    def _with_preset(self, why: str, preset: str) -> Advice:
        """A new run from another preset, on the same sentences and with the same pretrained encoder, if it has one."""
        settings, options = self.run.settings, ["--preset", preset]
        if isinstance(self.run.encoder, PretrainedKind) and self.run.encoder.can_encode:
            options += ["--encoder", settings.encoder.name]
        for key in ("limit", "seed", "max_words", "max_characters", "personal"):
            if (value := getattr(settings.corpus, key)) != getattr(CorpusSettings(), key):
                options += ["--set", f"corpus.{key}={value}"]
        return self._new_run(why, "train", preset, *options)

    def _new_run(self, why: str, command: str, name: str, *options: object) -> Advice:
        if not self.paths.corpus_arguments and not self.run.encoder.can_encode:
            return self._sample(
                f"{why} For that command, repeat this run's `nlo train`, which notes its vectors' file."
            )
        corpus = self.paths.corpus_arguments or shard_arguments(self.run.corpus, self.run.survey)
        return _advice(why, command, *corpus, *options, "--out", f"{self.paths.root}-{name}")


def _advice(why: str, *arguments: object) -> Advice:
    return Advice(why, shlex.join(["nlo", *map(str, arguments)]))
