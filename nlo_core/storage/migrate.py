"""Brings what an earlier release stored up to date, as it is read. No other file knows of earlier releases.

Each public function takes a file's parsed content, and returns it as this release would have written it. Nothing here
writes. To change a format, raise `FORMAT_VERSION` and add a step to the function that reads it.
"""

import os
from collections.abc import Collection
from functools import cache
from typing import Any, NamedTuple

from nlo_core.errors import NloError
from nlo_core.settings.flat import Flat, flatten, parse_yaml
from nlo_core.settings.key import digest
from nlo_core.settings.run import FORMAT_VERSION
from nlo_core.storage.location import Location

Json = dict[str, Any]


def version_of(content: Json, file: Location) -> int:
    """The format version that a file states. One from a later release is refused."""
    version: int = content["version"]
    if version > FORMAT_VERSION:
        raise NloError(f"{file} was written by a later release of nlo. Upgrade nlo to read it.")
    return version


def part(header: Json, file: Location) -> Json:
    """Bring a `part.json` up to date. A key that a part lacks gets the value that gives what was done then."""
    config = header["config"]
    if version_of(header, file) < 4:
        if header["kind"] in ("word", "tokenized", "lsa", "word2vec"):
            config = {"word_pattern": _WORD_PATTERN_3} | config
        elif header["kind"] == "sentence-transformers":
            config = {"prefix": ""} | config
        elif header["kind"] == "gru" and "tied" in config:  # a decoder, and not the encoder of that name
            config = {"direct": False, "gated": False, "vector_scale": 1} | config
    if version_of(header, file) < 5 and header["kind"] == "sentence-transformers":
        # The prefix was joined to each sentence with a space, after any default prompt.
        config = config | {"prompt": None, "opening": f"{config['prefix'].strip()} ".lstrip()}
    return header | {"config": config}


def manifest(header: Json, model: Location) -> Json:
    """A model's `manifest.json`. Up to version 3, a decoder was told its fitted noise, whatever noise was added.

    Up to version 4 a model could have a corrector. It is left out of the parts, so nothing reads or deletes its files.
    """
    version = version_of(header, model)
    header = header | {"parts": {name: entry for name, entry in dict(header["parts"]).items() if name != "corrector"}}
    if version >= 4:
        return header
    fitted = header["parts"].get("noise")
    told = fitted and (model / fitted["folder"] / "part.json").read_json()["config"]["noise"]
    return {"noise": 0, "told_noise": told} | header


def settings(values: Flat, file: Location) -> Flat:
    """A settings file that nlo wrote, without the keys that describe the file itself."""
    if version_of(values, file) < 4:
        # Such a run has learnt its personal values already, so all that can be done is to withhold them.
        personal = "keep" if values.get("preset") == "paper" else "withhold"
        values = {
            "corpus.personal": personal,
            "gan.mixture": False,
            "augmentation.max_corpus": None,
        } | _with_every_key_3(values)
    if version_of(values, file) < 5:
        values = _with_every_key_4(values)
    values = without_removed_settings(values)
    return {key: value for key, value in values.items() if key not in ("resolved", "version", "preset_revision")}


def without_removed_settings(values: Flat) -> Flat:
    """Leave out the section `corrector`, which the settings had up to version 4.

    The name has no later meaning, so this also serves for a user's own file or command, which states no version.
    """
    return {key: value for key, value in values.items() if key.partition(".")[0] != "corrector"}


def removal_notice(values: Flat) -> str | None:
    """Return what to tell a user who chose these values, or `None` if all of them are still settings."""
    if removed := [key for key in values if key not in without_removed_settings(values)]:
        return (
            f"nlo no longer has a corrector, and `nlo decode --budget` recovers more. Leave out {', '.join(removed)}."
        )
    return None


def run_record(header: Json, file: Location) -> Json:
    """`run.json`, which since version 4 holds the run's settings and names its stages' folders."""
    if version_of(header, file) < 4 and header.get("survey") and (config := file.parent / "config.yaml").is_file():
        values = _read_config_3(config)
        stages = _stages_3(values, header, header["pretrained"], file.parent)
        header = header | {"settings": settings(values, config), "stages": stages}
    if version_of(header, file) < 5 and header.get("settings"):
        header = header | {"settings": _with_every_key_4(header["settings"])}
    if header.get("settings"):
        header = header | {"settings": without_removed_settings(header["settings"])}
    return header | {"version": FORMAT_VERSION}


def journal(header: Json, file: Location) -> Json:
    """A sweep's `journal.json`, which since version 4 holds the starting settings and names the stages."""
    if version_of(header, file) < 4:
        header = _journal_3(header, file.parent.parent)
    if version_of(header, file) < 5:
        header = header | {"start": _with_every_key_4(header["start"]), "protocol": 2, "replicates": 0}
    return header | {"start": without_removed_settings(header["start"]), "version": FORMAT_VERSION}


def replaced_values(corpus_summary: Json) -> dict[str, int]:
    """The counts, by kind, of the personal values that a `corpus` stage replaced."""
    return dict(corpus_summary.get("replaced") or corpus_summary.get("personal", {}))


def guessed_values(corpus_summary: Json) -> int:
    """How many words and numbers version 4 replaced in a training split, on a guess that they were personal."""
    return sum(corpus_summary.get("personal", {}).get(kind, 0) for kind in ("names", "numbers"))


class Unfiltered(NamedTuple):
    """A stored model that has learnt personal values, must not write them, and carries no filter for that."""

    is_set_to_withhold: bool
    """False for a model folder that was moved away from its settings, of which only the version is known."""
    corpus: Location | None = None
    """The folder of its `corpus` stage, if it still has that."""


def unfiltered(model: Location, version: int) -> Unfiltered | None:
    """What is known of a model that has no filter. `None` if it needs none.

    Up to version 4, `corpus.personal=withhold` was stored only in the run, or in the settings of a logged model. Up to
    version 3 every model learnt its corpus as it was.
    """
    if model.is_local and (model.name != "model" or not (model.parent / "run.json").is_file()):  # it may be a link
        model = Location.parse(os.path.realpath(model.path))
    run, logged = model.parent / "run.json", model / "config.yaml"
    if model.name == "model" and run.is_file() and (header := run.read_json()).get("format") == "nlo-run":
        record = run_record(header, run)
        if (policy := record.get("settings", {}).get("corpus.personal")) == "withhold":
            cache = Location.parse(record["cache"]) if record["cache"] else model.parent / "stages"
            corpus = cache / record["stages"]["corpus"]["folder"] if record["stages"] else None
            return Unfiltered(True, corpus if corpus and _has_its_files(corpus) else None)
        if policy:
            return None
    if logged.is_file():
        values = settings(flatten(parse_yaml(logged.read_bytes(), f"{logged} is not valid YAML")), logged)
        return Unfiltered(True) if values["corpus.personal"] == "withhold" else None
    return Unfiltered(False) if version < 4 else None


def _has_its_files(stage: Location) -> bool:
    manifest = stage / "stage.json"
    return manifest.is_file() and manifest.read_json()["files"].items() <= stage.sizes().items()


def _with_every_key_4(values: Flat) -> Flat:
    """Add the later settings, with what was done up to version 4. The run's own seed chose `corpus.limit`'s sample."""
    seed = {"corpus.seed": values.get("seed", 0) if values.get("corpus.limit") else 0}
    sections = [section for section in ("decoder", "transformer") if f"{section}.epochs" in values]
    plain = {"lean": False, "muon": False, "bfloat16": False, "ngrams": 1}
    transformers = {f"{section}.{key}": value for section in sections for key, value in plain.items()}
    epsilon = {"decoder.epsilon": 1e-8} if "decoder.epochs" in values else {}
    later: Flat = {"evaluation.noises": [], "evaluation.openings": [], "sampling.max_copies": None}
    later |= {"gan.sphere": False, "gan.correction": 1, "evaluation.length_rewards": [0]}
    later |= {"sampling.beam": None, "sampling.no_copies": False}
    return seed | transformers | epsilon | later | values


def _journal_3(header: Json, run: Location) -> Json:
    record, start = (run / "run.json").read_json(), _read_config_3(run / "config.yaml")
    searched = header["trials"][0]["settings"] if header["trials"] else {}
    start |= {fit: off for key, (fit, off) in _FITS_3.items() if key in searched}

    def with_stages(point: Json, leaving_out: Collection[str] = ()) -> Json:
        values, pretrained = start | point["settings"], record["pretrained"]
        if (encoder := values["encoder.name"]) != start["encoder.name"]:
            pretrained = None if encoder in _ENCODERS_3 else {"hub": encoder.removeprefix("sentence-transformers/")}
        # Another decoder brought other values from its preset, and a model's folder is known by its files. The run
        # recorded neither, so such a trial keeps its scores, and its stages are made again if they are needed.
        known = values["decoder.name"] == start["decoder.name"]
        known &= encoder == start["encoder.name"] or pretrained is None or not Location.parse(encoder).exists()
        stages = _stages_3(values, record, pretrained, run) if known else {}
        kept = {name: stage for name, stage in stages.items() if name not in leaving_out}
        return point | {"pretrained": pretrained, "stages": kept}

    # A variant lacks the searched settings of these stages, and `start` may hold the winner's values of those.
    of_a_trial = "constraints", "gan", "gmm", "flow", *start["systems"]
    header = header | {
        "trials": [with_stages(trial) for trial in header["trials"]],
        "variants": [with_stages(variant, of_a_trial) for variant in header["variants"]],
    }
    start = settings(start, run / "config.yaml")
    if (run / "best.yaml").is_file():  # config.yaml then has the winner's values, so the preset supplies these
        then = _PRESETS_3.get(start.get("preset"), {})
        start = {key: value for key, value in start.items() if key not in searched}
        start |= {key: value for key, value in then.items() if key in searched}
    return header | {"start": start, "survey": record["survey"]}


def _read_config_3(file: Location) -> Flat:
    return _with_every_key_3(flatten(parse_yaml(file.read_bytes(), f"{file} is not valid YAML")))


def _with_every_key_3(values: Flat) -> Flat:
    """A key that the file lacks did not exist yet. The section of a component that did not is left to the preset."""
    present = {key.partition(".")[0] for key in values} | {"sampling", "augmentation"}
    return {
        key: value for key, value in _defaults_3().items() if "." not in key or key.split(".")[0] in present
    } | values


def _stages_3(values: Flat, record: Json, pretrained: Json | None, run: Location) -> Json:
    """The stages of a run whose record does not name them, under the names that its release gave their folders.

    The model's manifest could name those of a finished run. Only this also finds a stopped run's checkpoints and a
    sweep's other trials, and it cannot mistake a stage of other settings for the run's own.
    """
    stages: Json = {}
    for name, (inputs, fixed, late) in _keys_3(values, record["survey"], pretrained).items():
        checkpoint_key = digest([name, 1, [stages[each]["key"] for each in inputs], fixed])
        stages[name] = {"key": digest([checkpoint_key, late]), "checkpoint_key": checkpoint_key, "version": 1}
    # A corpus that has to be split again may be split differently now, and then no later stage would fit it.
    cache = Location.parse(record["cache"]) if record["cache"] else run / "stages"
    if not (cache / f"corpus-{stages['corpus']['key']}" / "stage.json").is_file():
        return {}
    return {
        name: {"folder": f"{name}-{stage['key']}", "checkpoint_key": stage["checkpoint_key"], "version": 1}
        for name, stage in stages.items()
    }


def _keys_3(values: Flat, survey: Json, pretrained: Json | None) -> dict[str, tuple[list[str], Json, Json]]:
    """For each stage but the evaluation: its inputs, and the fixed and late values that versions 1 to 3 hashed."""
    seed, paired, keeps_unlabelled = {"seed": values["seed"]}, survey["paired"], survey.get("keeps_unlabelled")
    labelled = survey["labels"] and (keeps_unlabelled or not survey["unlabelled"])
    label_keys, code_keys = {"label_embedding"}, {"codes", "code_weight", "code_noise"}

    def changed(section: str, *without: str, source: Flat = values) -> Json:
        """Those versions hashed only the values that differed from their defaults, and had none of the later keys."""
        in_section = {key: value for key, value in source.items() if key.startswith(f"{section}.")}
        differing = {
            key.partition(".")[2]: value for key, value in in_section.items() if value != _defaults_3().get(key, value)
        }
        return {key: value for key, value in differing.items() if key not in without}

    def only(section: Json, *keys: str) -> Json:
        return {key: value for key, value in section.items() if key in keys}

    def fitted(section: str, *late: str, unused: set[str] | None = None, source: Flat = values) -> tuple[Json, Json]:
        differing = changed(section, *unused or (), source=source)
        late = (*_LENGTH_3, *late)
        return {key: value for key, value in differing.items() if key not in late}, only(differing, *late)

    def model(key: str) -> Json:
        return {"name": dict(values["checksums"]).get(f"{key}={values[key]}", values[key])}

    corpus = {"text": survey["digest"]} | changed("corpus") | (seed if values["corpus.limit"] else {})
    corpus |= {"givens_held_out": True} if paired and values["preset_revision"] >= 3 else {}
    keys: dict[str, tuple[list[str], Json, Json]] = {
        "corpus": ([], corpus, {}),
        "tokens": (["corpus"], changed("tokeniser"), {}),
        "constraints": (["corpus"], changed("sampling", "noise"), {}),
    }

    encoder = values["encoder.name"]
    ready_made = encoder == "external" and "vectors" in (pretrained or {})
    if pretrained is not None:
        used = only(changed("encoder"), "pooling", "layer", *([] if ready_made else ["prefix"]))
        used = only(changed("word2vec"), "vocabulary") if "word vectors" in pretrained else used
        keys["encoder"] = [], {"pretrained": pretrained} | used, {}
    elif encoder == "gru":
        unused = {"pooling", "layer", "prefix"}
        unused |= set() if labelled and not paired and not keeps_unlabelled else {"label_weight"}
        unused |= set() if paired or survey.get("ordered") else {"task_weight"}
        fixed, late = fitted("encoder", unused=unused)
        sizes = only(changed("decoder"), "embedding", "hidden", "tied", "dropout", "direct", "gated", "vector_scale")
        keys["encoder"] = ["tokens"], fixed | {"decoder": sizes} | seed, late
    else:
        fixed, late = (changed(encoder), {}) if encoder == "word2vec" else fitted(encoder, "mix")
        keys["encoder"] = ["tokens" if encoder in ("elmo", "mlm") else "corpus"], {encoder: fixed} | seed, late
    keys["vectors"] = ["corpus", "encoder"], {}, {}
    keys["transform"] = ["vectors"], changed("vectors"), {}
    keys["gaussian"] = ["vectors", "transform"], {}, {}

    inputs, weights = ["tokens", "encoder", "vectors", "transform"], []
    if values["decoder.name"] not in ("gru", "lstm", "transformer"):
        keys["decoder_weights"], weights = ([], model("decoder.name"), {}), ["decoder_weights"]
    fixed, late = fitted("decoder", unused={"name"} if weights else None)
    fixed |= seed | ({"keep_bleu": True} if values["decoder.keep_bleu"] else {})
    if values["decoder.lexical"] and not ready_made:
        keys["token_vectors"] = [*inputs, *weights], {}, {}
        inputs = [*inputs, "token_vectors"]
    if values["augmentation.copies"] and not ready_made:
        most = min(
            filter(None, (values[key] for key in ("decoder.steps", "decoder.max_steps", "augmentation.draft_steps")))
        )
        length = {
            "decoder.epochs": values["augmentation.draft_epochs"],
            "decoder.steps": None,
            "decoder.max_steps": most,
        }
        keys["draft"] = [*inputs, *weights], fixed, fitted("decoder", source=values | length)[1]
        keys["augmentation"] = ["draft"], changed("augmentation", "draft_epochs", "draft_steps"), {}
        inputs = [*inputs, "augmentation"]
    keys["decoder"] = [*inputs, *weights], fixed, late
    keys["noise"] = ["decoder"], {"keep_bleu": values["decoder.keep_bleu"]}, {}

    unused = (set() if labelled else label_keys) | (set() if paired else {"regression"})
    unused |= set() if values["gan.codes"] else code_keys
    for section in ("gan" if prior == "wgan" else prior for prior in (values["prior"], *values["other_priors"])):
        fixed, late = fitted(section, "solver_steps", unused=unused)
        keys[section] = ["vectors", "transform"], fixed | seed, late
    for system in values["systems"]:
        fixed, late = fitted(system, "ngram_weight")
        inputs, fixed = ["tokens"], fixed | ({} if system == "ngram" else seed)
        if system == "arae":
            fixed["gan"] = changed("gan", "steps", "regression", *label_keys, *code_keys)
        elif system == "nnlm" and values["nnlm.ngram_weight"]:
            late["ngram"] = changed("ngram")
        elif system == "gpt":
            keys["gpt_weights"], inputs = ([], model("gpt.name"), {}), ["tokens", "gpt_weights"]
            fixed |= model("gpt.name") if "name" in fixed else {}
        keys[system] = inputs, fixed, late
    return keys


@cache
def _defaults_3() -> Flat:
    tree = parse_yaml(_DEFAULTS_3, "The defaults of version 3 are not valid YAML")
    return flatten(tree)


_LENGTH_3 = ("epochs", "min_steps", "max_steps", "steps")
_ENCODERS_3 = ("gru", "lsa", "word2vec", "elmo", "mlm")
_FITS_3 = {"decoder.noise": ("decoder.keep_bleu", None), "encoder.bottleneck": ("encoder.fit_width", False)}
"""A sweep that searched one of these keys switched its fit off, in the starting settings too."""
_PRESETS_3: dict[str | None, Flat] = {
    "demo": {
        "encoder.steps": 500,
        "encoder.batch_size": 48,
        "encoder.hidden": 128,
        "encoder.bottleneck": 32,
        "encoder.token_drop": 0.1,
        "encoder.noise": 0.4,
        "encoder.label_weight": 3.0,
        "decoder.steps": 1200,
        "decoder.noise": 0.9,
        "decoder.vector_scale": 1.0,
    },
    "embeddings": {"decoder.epochs": 2.5, "sampling.noise": 1.0, "gan.generator_learning_rate": 0.0004},
}
"""The numbers that version 3's presets had and today's do not. A space may search multiples of them."""

_LETTER_3 = r"[[\p{L}\p{M}\p{N}_\u200c\u200d]--[\p{Han}\p{Hiragana}\p{Katakana}]]"
_WORD_PATTERN_3 = rf"</?s>|<unk>|'(?:s|t|d|m|re|ve|ll)(?!{_LETTER_3})|{_LETTER_3}+|\S\p{{M}}*"
"""Vocabularies up to version 3 took a whole phrase of Thai, Lao, Khmer or Burmese for one word."""

_DEFAULTS_3 = """
preset_revision: 1
seed: 0
systems: []
prior: wgan
other_priors: []
checksums: []
corpus: {max_words: 50, max_characters: 1000, valid_share: 0.05, reference_share: 0.45, max_valid: null,
  max_reference: null, limit: null, drop_overlap: true}
tokeniser: {kind: word, size: 80000, min_count: 1, sample: 1000000}
encoder: {<<: &adam {epochs: 10.0, min_steps: 1, max_steps: null, steps: null, batch_size: 64, learning_rate: 0.0002,
  betas: [0.5, 0.9], weight_decay: 0.0, clip: null, warmup_steps: 0, decay_share: 0.0}, name: gru, fit_width: false,
  embedding: 512, hidden: 1024, bidirectional: true, bottleneck: null, token_drop: 0.1, noise: 0.0, label_weight: 0.0,
  task_weight: 0.0, pooling: null, layer: null, prefix: ''}
vectors: {standardise: false, whiten: 0.0}
decoder: {<<: *adam, name: gru, noise: 0.2, keep_bleu: null, lexical: false, embedding: 512, hidden: null,
  tied: false, dropout: 0.0, direct: false, gated: false, vector_scale: 1.0, warm_start: false, layers: 1, heads: 4,
  lora_rank: null}
augmentation: {copies: 0.0, max_sentences: 200000, real_share: 0.2, draft_epochs: 6.0, draft_steps: 10000}
sampling: {noise: 0.0, real_words: false, no_loops: false}
evaluation: {samples: 100000, temperatures: [0.5, 0.7, 0.85, 1.0], beam: 5, max_reference: 200000,
  reconstructions: 2000, interpolations: 0, neighbours: 0, steered_samples: 3200, shifts: 0, candidates: 1,
  pairs: 600, judge: null, perplexity_sentences: 4000, frechet_encoder: null}
lsa: {width: 300, weighting: tfidf, vocabulary: 50000, min_count: 2, sample: 500000}
word2vec: {width: 300, window: 5, negatives: 5, epochs: 5, vocabulary: 300000, min_count: 5, sample: 2000000}
elmo: {<<: *adam, hidden: 512, dropout: 0.1, mix: [0.0, 0.0, 0.0]}
mlm: {<<: *adam, hidden: 512, layers: 4, heads: 8, mask_share: 0.15}
gan: {layers: 5, hidden: 1024, noise_size: 128, critic_steps: 5, penalty: 10.0, generator_learning_rate: 0.0002,
  critic_learning_rate: 0.0002, betas: [0.5, 0.9], batch_size: 64, steps: 100000, average: 0.999,
  label_embedding: 128, regression: 0.0, codes: null, code_weight: 1.0, code_noise: 0.0}
gmm: {components: 32, rank: 64, spread: 0.001, sample: 100000}
flow: {hidden: 1024, blocks: 3, steps: 50000, batch_size: 256, learning_rate: 0.0005, average: 0.999, solver_steps: 8}
ngram: {order: 5, sample: 500000}
nnlm: {<<: &adamw {epochs: 10.0, min_steps: 1, max_steps: null, steps: null, batch_size: 64, learning_rate: 0.001,
  betas: [0.9, 0.99], weight_decay: 0.01, clip: 1.0, warmup_steps: 100, decay_share: 0.6}, context: 4, embedding: 128,
  hidden: 256, direct: false, dropout: 0.1, ngram_weight: 0.0}
rnn: {<<: *adamw, hidden: 256, dropout: 0.1}
gru: {<<: *adamw, embedding: 512, hidden: 2048, tied: false, dropout: 0.0}
lstm: {<<: *adam, embedding: 400, hidden: 1150, layers: 3, embedding_drop: 0.1, input_drop: 0.4, hidden_drop: 0.3,
  output_drop: 0.4, weight_drop: 0.5}
transformer: {<<: *adamw, hidden: 512, layers: 6, heads: 8, dropout: 0.1}
gpt: {<<: *adamw, epochs: 3.0, batch_size: 32, learning_rate: 0.0001, name: distilbert/distilgpt2}
arae: {<<: *adam, embedding: 300, hidden: 300, width: 300, tied: false, dropout: 0.0, noise: 3.5,
  noise_half_life: 13800, adversarial_weight: 0.1, gan_steps: 1}
seq2seq: {<<: *adam, embedding: 512, hidden: 1024, tied: false, dropout: 0.0}
"""
