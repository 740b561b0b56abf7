"""The whole of the settings, joined from the run-wide ones and every component's, and how they are resolved."""

import difflib
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import ValidationError, create_model

from nlo_core.baselines import BASELINES
from nlo_core.decoders import DECODERS, PRETRAINED_DECODERS
from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders import ENCODERS, PRETRAINED_ENCODERS
from nlo_core.errors import NloError
from nlo_core.networks.hub import folder_checksum
from nlo_core.priors import PRIORS
from nlo_core.settings.fields import Section
from nlo_core.settings.flat import Flat, flatten, nested, parse_yaml
from nlo_core.settings.presets import preset_values
from nlo_core.settings.run import FORMAT_VERSION, Names, Settings
from nlo_core.storage import migrate
from nlo_core.storage.location import Location


class _Picklable(Settings):
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the settings as their values, because pickle cannot look up the classes that `_assemble` makes."""
        return validate_settings, (self.flat(),)


def _assemble() -> type[Settings]:
    """Components that name the same section, as the GRU and hub encoders both name `encoder`, share it."""
    classes: dict[str, list[type[Section]]] = {}
    for table in (ENCODERS, PRETRAINED_ENCODERS, DECODERS, PRETRAINED_DECODERS, PRIORS, BASELINES):
        for component in table.values():
            classes.setdefault(component.settings.section, []).append(component.settings)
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
    """The defaults, then the preset's departures from them, then `overrides`."""
    decoder = (preset_values(preset) | overrides).get("decoder.name", Settings().decoder.name)
    return _override(preset_values(preset, decoder_kind(str(decoder)).name), overrides | {"preset": preset})


def settings_from(stored: Flat) -> Settings:
    """Settings from the values that a run stored. Its preset supplies only what those lack."""
    return resolve_settings(stored.get("preset", Settings().preset), stored)


def known_settings(values: Flat) -> Flat:
    """The values without any whose key is no setting."""
    known = flatten(AllSettings().model_dump())
    return {key: value for key, value in values.items() if key in known}


class SettingsFile(NamedTuple):
    values: Flat
    resolved: bool
    """Whether nlo wrote it, with every setting, as it writes `config.yaml`. Otherwise each value is a user's choice."""


def read_settings(file: Location) -> SettingsFile:
    if not file.is_file():
        raise NloError(f"There is no settings file at {file}.")
    tree = parse_yaml(file.read_bytes(), f"{file} is not valid YAML") or {}
    if not isinstance(tree, dict) or type(tree.get("version", 0)) is not int:
        raise NloError(f"{file} must hold settings, such as `decoder: {{noise: 0.8}}`.")
    values = flatten({key: value for key, value in tree.items() if not (key in _sections() and value is None)})
    values.setdefault("version", FORMAT_VERSION)
    if values.get("resolved"):
        return SettingsFile(migrate.settings(values, file), resolved=True)
    migrate.version_of(values, file)
    return SettingsFile({key: value for key, value in values.items() if key not in ("version", "resolved")}, False)


def change_settings(settings: Settings, overrides: Flat) -> Settings:
    base = settings.flat()
    if (decoder := overrides.get("decoder.name", settings.decoder.name)) != settings.decoder.name:
        # The values that the preset chose for the old kind of decoder give way to those for the new kind.
        old, new = (
            resolve_settings(settings.preset, {"decoder.name": name}).flat()
            for name in (settings.decoder.name, decoder)
        )
        base |= {key: value for key, value in new.items() if base[key] == old[key] != value}
    return _override(base, overrides)


def _override(base: Flat, overrides: Flat) -> Settings:
    return _with_checksums(validate_settings(layered(base, overrides)))


def layered(base: Flat, overrides: Flat) -> Flat:
    """`base | overrides`, with whatever in `base` would overrule one of the `overrides` switched off."""
    implied: Flat = {}
    for name, section in _sections().items():
        for key, values in section.switches_off.items():
            if f"{name}.{key}" in overrides:
                implied |= {f"{name}.{other}": value for other, value in values.items()}
    return base | implied | overrides


@cache
def _sections() -> dict[str, Section]:
    return {name: value for name, value in AllSettings() if isinstance(value, Section)}


def _with_checksums(settings: Settings, hashed_again: str | None = None) -> Settings:
    """The settings with a hash of each model folder that one of them names.

    A recorded hash stays, because it says what a run's stages were made from. Only the folders of the settings whose
    keys begin with `hashed_again` are read again, if they are still there.
    """
    recorded, checksums = dict(settings.checksums), []
    for name, section in settings:
        for key in section.model_names if isinstance(section, Section) else ():
            model, dotted = getattr(section, key), f"{name}.{key}"
            if not model or (dotted == "decoder.name" and model in DECODERS):
                continue
            checksum = recorded.get(entry := f"{dotted}={model}")
            if checksum is None or (hashed_again is not None and dotted.startswith(hashed_again)):
                checksum = folder_checksum(model) or checksum
            if checksum:
                checksums.append((entry, checksum))
    return settings.model_copy(update={"checksums": tuple(checksums)})


def with_current_checksums(settings: Settings, prefix: str = "") -> Settings:
    """The settings with the hashes that their model folders have now, for the keys that begin with `prefix`."""
    return _with_checksums(settings, prefix)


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
        value = f" = {flat[key]!r}" if key in flat else ""
        raise NloError(f"Bad setting {key}{value}: {problem['msg'].removeprefix('Value error, ')}.") from error


def _nearest(key: str, known: list[str]) -> str:
    same_name = [candidate for candidate in known if key in candidate.split(".")]
    return difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)[0]
