"""The whole of the settings, joined from the run-wide ones and every component's, and how they are resolved."""

import difflib
import os
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, BeforeValidator, ValidationError, create_model

from nlo_core.baselines import BASELINES
from nlo_core.decoders import DECODERS, PRETRAINED_DECODERS
from nlo_core.decoders.kind import DecoderKind
from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders import ENCODERS, PRETRAINED_ENCODERS
from nlo_core.encoders.kind import EncoderKind
from nlo_core.errors import NloError
from nlo_core.networks.hub import folder_checksum
from nlo_core.priors import PRIORS
from nlo_core.settings.fields import Section
from nlo_core.settings.flat import Flat, flatten, nested, parse_yaml
from nlo_core.settings.outside import CHOICE_KEYS, AllowedComponents, allow_chosen, is_address, source_hash, split_names
from nlo_core.settings.presets import preset_values
from nlo_core.settings.run import FORMAT_VERSION, DecoderSettings, Settings
from nlo_core.settings.table import one_of
from nlo_core.storage import migrate
from nlo_core.storage.location import Location
from nlo_core.training.component import Component

_TABLES: dict[str, Mapping[str, Component]] = dict(
    zip(CHOICE_KEYS, (ENCODERS, DECODERS, PRIORS, PRIORS, BASELINES), strict=True)
)


class _Picklable(Settings):
    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the settings as their values, because pickle cannot look up the classes that `_assemble` makes."""
        return _unpickle, (AllowedComponents(), self.flat())


def _unpickle(allowed: AllowedComponents, values: Flat) -> Settings:
    return validate_settings(values)


def _name_in(table: Mapping[str, Component]) -> Any:
    """The type of a setting that names one of a table's components."""

    def check(name: str) -> str:
        if name not in table:
            raise ValueError(f"Input should be {one_of([*table, 'MODULE:CLASS for one of your own'])}")
        return name

    return Annotated[str, AfterValidator(check)]


@cache
def _assemble(*outside: type[Section]) -> type[Settings]:
    """The class of a run's settings, with the sections of every built-in component and these from `outside`.

    Components that name the same section, as the GRU and hub encoders both name `encoder`, share it.
    """
    tables = ENCODERS, PRETRAINED_ENCODERS, DECODERS, PRETRAINED_DECODERS, PRIORS, BASELINES
    sections: dict[str, list[type[Section]]] = {}
    for section in (*(component.settings for table in tables for component in table.values()), *outside):
        sections.setdefault(section.section, []).append(section)
    prior, baseline = _name_in(PRIORS), _name_in(BASELINES)
    in_any_order = BeforeValidator(lambda names: sorted(set(split_names(names))))
    fields: dict[str, Any] = {
        "prior": (prior, Settings().prior),
        "other_priors": (Annotated[tuple[prior, ...], in_any_order], ()),  # type: ignore[valid-type]
        "systems": (Annotated[tuple[baseline, ...], in_any_order], ()),  # type: ignore[valid-type]
    }
    for name, classes in sections.items():
        bases = [each for each in dict.fromkeys(classes) if not any(each in other.__mro__[1:] for other in classes)]
        joined = bases[0] if len(bases) == 1 else type(name, tuple(reversed(bases)), {"__module__": __name__})
        fields[name] = joined, joined()
    return create_model("AllSettings", __base__=_Picklable, **fields)


AllSettings = _assemble()
"""The settings of a run that has only built-in components."""


def _outside_components(values: Flat) -> list[Component]:
    """The components from outside nlo that these values choose. Each must have been allowed."""
    return [table[name] for key, table in _TABLES.items() for name in split_names(values.get(key)) if is_address(name)]


def _defaults(values: Flat) -> Settings:
    """The default settings of a run with the components that these values choose."""
    components = _outside_components(values)
    for component in components:
        _check_section(component)
    return _assemble(*(component.settings for component in components))()


def _check_section(component: Component) -> None:
    """Refuse a settings class from outside that cannot be joined to the run's."""
    name, is_decoder = component.section, isinstance(component, DecoderKind)
    shared = "decoder" if is_decoder else "encoder" if isinstance(component, EncoderKind) else None
    if is_decoder and not (name == shared and issubclass(component.settings, DecoderSettings)):
        problem = "must extend DecoderSettings, and keep its section"
    elif not name.isidentifier() or hasattr(Settings, name) or (name in Settings.model_fields and name != shared):
        problem = f"cannot have the section {name!r}. Choose another name"
    elif required := [key for key, field in component.settings.model_fields.items() if field.is_required()]:
        problem = f"need a default for {required[0]}"
    else:
        return
    raise NloError(f"The settings of {component.address} {problem}.")


def resolve_settings(preset: str, overrides: Flat) -> Settings:
    """The defaults, then the preset's departures from them, then `overrides`."""
    decoder = (preset_values(preset) | overrides).get("decoder.name", Settings().decoder.name)
    return _override(preset_values(preset, decoder_kind(str(decoder)).name), overrides | {"preset": preset})


def settings_from(stored: Flat) -> Settings:
    """Settings from the values that a run stored. Its preset supplies only what those lack."""
    if _outside_components(stored):  # whose author may have removed a setting since
        stored = known_settings(stored)
    return resolve_settings(stored.get("preset", Settings().preset), stored)


def known_settings(values: Flat) -> Flat:
    """The values without any whose key is no setting."""
    known = _defaults(values).flat()
    return {key: value for key, value in values.items() if key in known}


class SettingsFile(NamedTuple):
    """The settings of `--config`, or of `config=` in Python."""

    values: Flat
    resolved: bool
    """Whether nlo wrote it, with every setting, as it writes `config.yaml`. Otherwise each value is a user's choice."""


def read_config(config: Mapping[str, Any] | str | os.PathLike[str] | None) -> SettingsFile:
    """Read Python's `config=` argument. A mapping allows the components from outside that it names; a file does not."""
    if not isinstance(config, Mapping | None):
        return read_settings(Location.parse(config))
    values = flatten(config or {})
    allow_chosen(values)
    return SettingsFile(values, resolved=False)


def read_settings(file: Location) -> SettingsFile:
    if not file.is_file():
        raise NloError(f"There is no settings file at {file}.")
    tree = parse_yaml(file.read_bytes(), f"{file} is not valid YAML") or {}
    if not isinstance(tree, dict) or type(tree.get("version", 0)) is not int:
        raise NloError(f"{file} must hold settings, such as `decoder: {{noise: 0.8}}`.")
    sections = _sections(AllSettings())
    values = flatten({key: value for key, value in tree.items() if not (key in sections and value is None)})
    values.setdefault("version", FORMAT_VERSION)
    if values.get("resolved"):
        return SettingsFile(migrate.settings(values, file), resolved=True)
    migrate.version_of(values, file)
    return SettingsFile({key: value for key, value in values.items() if key not in ("version", "resolved")}, False)


def change_settings(settings: Settings, overrides: Flat) -> Settings:
    """The settings with `overrides` over them. A component from outside that is replaced takes its keys with it."""
    base = settings.flat()
    if (decoder := overrides.get("decoder.name", settings.decoder.name)) != settings.decoder.name:
        # The values that the preset chose for the old kind of decoder give way to those for the new kind.
        old, new = (
            resolve_settings(settings.preset, {"decoder.name": name}).flat()
            for name in (settings.decoder.name, decoder)
        )
        base |= {key: value for key, value in new.items() if base.get(key) == old.get(key) != value}
    if _outside_components(base):
        known = _defaults(base | overrides).flat()
        base = {key: value for key, value in base.items() if key in known}
    return _override(base, overrides)


def _override(base: Flat, overrides: Flat) -> Settings:
    return _with_checksums(validate_settings(layered(base, overrides)))


def layered(base: Flat, overrides: Flat) -> Flat:
    """`base | overrides`, with whatever in `base` would overrule one of the `overrides` switched off."""
    implied: Flat = {}
    for name, section in _sections(_defaults(base | overrides)).items():
        for key, values in section.switches_off.items():
            if f"{name}.{key}" in overrides:
                implied |= {f"{name}.{other}": value for other, value in values.items()}
    return base | implied | overrides


def _sections(settings: Settings) -> dict[str, Section]:
    return {name: value for name, value in settings if isinstance(value, Section)}


def _with_checksums(settings: Settings, hashed_again: str | None = None) -> Settings:
    """The settings with a hash of each model folder that one of them names, and of each outside component's source.

    A recorded hash stays, because it says what a run's stages were made from. With `hashed_again`, sources get their
    present hash, and so do the folders of the settings whose keys begin with it, if they are still there.
    """
    recorded, checksums = dict(settings.checksums), []
    for component in _outside_components(settings.flat()):
        entry, current = f"source={component.name}", source_hash(component.name)
        checksums.append((entry, recorded.get(entry, current) if hashed_again is None else current))
    for name, section in _sections(settings).items():
        for key in section.model_names:
            model, dotted = getattr(section, key), f"{name}.{key}"
            if not model or (dotted == "decoder.name" and model in DECODERS):
                continue
            checksum = recorded.get(entry := f"{dotted}={model}")
            if checksum is None or (hashed_again is not None and dotted.startswith(hashed_again)):
                checksum = folder_checksum(model) or checksum
            if checksum:
                checksums.append((entry, checksum))
    return settings.model_copy(update={"checksums": tuple(dict.fromkeys(checksums))})


def with_current_checksums(settings: Settings, prefix: str = "") -> Settings:
    """The settings with the hashes that sources have now, and the model folders of keys that begin with `prefix`."""
    return _with_checksums(settings, prefix)


def validate_settings(flat: Flat) -> Settings:
    """Settings from values by dotted key, with defaults for the rest. An unknown key or a bad value is refused."""
    defaults = _defaults(flat)
    known = defaults.flat()
    for key in flat:
        if key not in known:
            raise NloError(f"Unknown setting {key!r}. Did you mean {_nearest(key, list(known))!r}?")
    try:
        return defaults.model_validate(nested(flat))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(str(part) for part in problem["loc"][:2] if isinstance(part, str))
        value = f" = {flat[key]!r}" if key in flat else ""
        raise NloError(f"Bad setting {key}{value}: {problem['msg'].removeprefix('Value error, ')}.") from error


def _nearest(key: str, known: list[str]) -> str:
    same_name = [candidate for candidate in known if key in candidate.split(".")]
    return difflib.get_close_matches(key, same_name or known, n=1, cutoff=0)[0]
