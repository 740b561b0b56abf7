"""The filter for what a stored model writes."""

from nlo_core.corpus.personal.names import NameRule
from nlo_core.corpus.personal.output_filter import NO_FILTER, PART, OutputFilter
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.errors import NloError
from nlo_core.storage import migrate
from nlo_core.storage.model_folder import ModelFolder


def stored_filter(model: ModelFolder, keep_personal: bool = False) -> OutputFilter:
    """The model's own filter. One that needs a filter and has none gets it from its run's text, or may not write."""
    if keep_personal:
        return NO_FILTER
    if model.has(PART):
        return OutputFilter.load(model.part(PART))
    if (known := migrate.unfiltered(model.root, model.manifest.version)) is None:
        return NO_FILTER
    if known.corpus:
        return OutputFilter.fit(known.corpus)
    if known.is_set_to_withhold:
        raise NloError(
            f"The model in {model.root} has learnt personal values, and needs its run's training text to withhold "
            "them. That text is gone. Train it again, or give --keep-personal (keep_personal=True in Python) to let it "
            "write them."
        )
    return OutputFilter(NameRule.of_vocabulary(load_tokeniser(model.part("tokeniser")).whole_words()))
