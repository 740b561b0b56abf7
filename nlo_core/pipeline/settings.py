"""The whole of the settings, joined from the run-wide ones and every component's, and how they are resolved."""

import difflib
from typing import Annotated, Any, Literal

from pydantic import ValidationError, create_model

from nlo_core.baselines import BASELINES
from nlo_core.decoders import DECODERS, PRETRAINED_DECODERS
from nlo_core.decoders.corrector import CorrectorSettings
from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders import ENCODERS, PRETRAINED_ENCODERS
from nlo_core.errors import NloError
from nlo_core.networks.hub import folder_checksum
from nlo_core.priors import PRIORS
from nlo_core.settings.fields import LENGTH_SETTINGS, Optimisation, Section
from nlo_core.settings.flat import Flat, flatten, nested, parse_yaml
from nlo_core.settings.presets import preset_values
from nlo_core.settings.run import PRESET_REVISION, SETTINGS_VERSION, Names, Settings
from nlo_core.storage.location import Location

_MAX_THREADS = 8
_WIDTH_A_THREAD = 128  # with less of a network's hidden width than this, a thread mostly waits


class _Picklable(Settings):
    def __reduce__(self) -> tuple[Any, ...]:
        """As its values, because pickle cannot look up the classes that `_assemble` makes."""
        return validate_settings, (self.flat(),)


def _assemble() -> type[Settings]:
    """Components that name the same section, as the GRU and hub encoders both name `encoder`, share it."""
    classes: dict[str, list[type[Section]]] = {}
    for table in (ENCODERS, PRETRAINED_ENCODERS, DECODERS, PRETRAINED_DECODERS, PRIORS, BASELINES):
        for component in table.values():
            classes.setdefault(component.settings.section, []).append(component.settings)
    classes[CorrectorSettings.section] = [CorrectorSettings]
    prior, baseline = (Literal.__getitem__(tuple(table)) for table in (PRIORS, BASELINES))
    fields: dict[str, Any] = {
        "prior": (prior, Settings().prior),
        "other_priors": (Annotated[tuple[prior, ...], Names], ()),  # type: ignore[valid-type]
        "systems": (Annotated[tuple[baseline, ...], Names], ()),  # type: ignore[valid-type]
    }
    for name, own in classes.items():
        bases = [each for each in dict.fromkeys(own) if not any(each in other.__mro__[1:] for other in own)]
        joined = bases[0] if len(bases) == 1 else type(name, tuple(reversed(bases)), {"__module__": __name__})
        fields[name] = joined, joined()
    return create_model("AllSettings", __base__=_Picklable, **fields)


AllSettings = _assemble()


def resolve_settings(preset: str, overrides: Flat) -> Settings:
    revision = revision_of(overrides)
    decoder = (preset_values(preset, revision) | overrides).get("decoder.name", Settings().decoder.name)
    base = preset_values(preset, revision, decoder_kind(str(decoder)).name)
    return _override(base, overrides | {"preset": preset, "preset_revision": revision})


def read_settings(file: Location) -> Flat:
    if not file.is_file():
        raise NloError(f"There is no settings file at {file}.")
    tree = parse_yaml(file.read_bytes(), f"{file} is not valid YAML") or {}
    if not isinstance(tree, dict):
        raise NloError(f"{file} must hold settings, such as `decoder: {{noise: 0.8}}`.")
    if tree.get("version", SETTINGS_VERSION) != SETTINGS_VERSION:
        raise NloError(
            f"{file} has settings version {tree['version']}, and this release reads version "
            f"{SETTINGS_VERSION}. Upgrade nlo."
        )
    # A file marked `resolved` was written by nlo, with every setting of its release. A key that it lacks is newer,
    # and takes its default, which keeps the old behaviour. A whole section that it lacks is for a component that
    # the run never had, and comes from the preset.
    sections = {key for key, value in AllSettings().model_dump().items() if isinstance(value, dict)}
    defaults = AllSettings().model_dump(mode="json", exclude={"compute", *sections - tree.keys()})
    whole = flatten(defaults) if tree.pop("resolved", False) else {}
    return whole | flatten({key: value for key, value in tree.items() if not (key in sections and value is None)})


def revision_of(flat: Flat) -> int:
    return validate_settings({"preset_revision": flat.get("preset_revision", PRESET_REVISION)}).preset_revision


def change_settings(settings: Settings, overrides: Flat) -> Settings:
    base = settings.flat()
    if "decoder.name" in overrides:  # the values that the preset chose for the old kind give way to the new kind's
        old, new = (
            resolve_settings(
                settings.preset, {"preset_revision": settings.preset_revision, "decoder.name": name}
            ).flat()
            for name in (settings.decoder.name, overrides["decoder.name"])
        )
        base |= {key: value for key, value in new.items() if base[key] == old[key] != value}
    return _override(base, overrides)


def _override(base: Flat, overrides: Flat) -> Settings:
    return _with_checksums(validate_settings(layered(base, overrides)))


def layered(base: Flat, overrides: Flat, *, steps: bool = True) -> Flat:
    """`base | overrides`, less the fits to the corpus, and the `steps`, that would silently overrule a new value."""
    for name, section in AllSettings():
        if isinstance(section, Section):
            lifted = {fit for key, fit in section.fitted_by.items() if f"{name}.{key}" in overrides}
            if steps and isinstance(section, Optimisation) and f"{name}.epochs" in overrides:
                lifted |= LENGTH_SETTINGS
            base = {key: value for key, value in base.items() if key not in {f"{name}.{each}" for each in lifted}}
    return base | overrides


def _with_checksums(settings: Settings) -> Settings:
    """A folder that is gone keeps its recorded checksum, as its model has been copied into the run.

    Runs that began before revision 3 know a folder by its path, and keep their stages' keys.
    """
    if settings.preset_revision < 3:
        return settings
    recorded, found = dict(settings.checksums), []
    for name, section in settings:
        for key in section.model_names if isinstance(section, Section) else ():
            model, dotted = getattr(section, key), f"{name}.{key}"
            entry = f"{dotted}={model}"
            if model and not (dotted == "decoder.name" and model in DECODERS):
                found += [(entry, checksum)] if (checksum := folder_checksum(model) or recorded.get(entry)) else []
    return settings.model_copy(update={"checksums": tuple(found)})


def validate_settings(flat: Flat) -> Settings:
    known = flatten(AllSettings().model_dump())
    for key in flat:
        if key not in known:
            raise NloError(f"Unknown setting {key!r}. Did you mean {_nearest(key, list(known))!r}?")
    try:
        return AllSettings.model_validate(nested(flat))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"][:2] if isinstance(part, str))
        given = f" = {flat[key]!r}" if key in flat else ""
        raise NloError(f"Bad setting {key}{given}: {problem['msg'].removeprefix('Value error, ')}.") from error


def _nearest(key: str, known: list[str]) -> str:
    same_name = [candidate for candidate in known if key in candidate.split(".")]
    return difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)[0]


def useful_threads(settings: Settings, stage: str) -> int:
    """The most CPU threads that training this stage's network gains from."""
    section = "decoder" if stage in ("draft", "corrector") else stage
    width = getattr(getattr(settings, section), "hidden", None)
    if width is None or (section == "decoder" and decoder_kind(settings.decoder.name).outside_data):
        return _MAX_THREADS
    return max(1, min(_MAX_THREADS, int(width) // _WIDTH_A_THREAD))
