"""Reading a finished run's results for `nlo compare`, from its folder or from what MLflow has of it."""

from collections.abc import Sequence
from dataclasses import replace

from nlo_core.errors import NloError
from nlo_core.evaluation.comparing.results import Results
from nlo_core.settings.flat import flatten, parse_yaml
from nlo_core.storage import migrate
from nlo_core.storage.location import Location
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.tracking import store

_FILES = "report/metrics.json", "config.yaml", "sweep/leaderboard.json"
"""Where a run's folder has its results. MLflow has the same files, without their folders."""


def read_results(addresses: Sequence[str], tracking_uri: str | None) -> list[Results]:
    """Each run is called by its own name, or by its address if that name is another's too."""
    runs = [_read(address, tracking_uri) for address in addresses]
    names = [run.name for run in runs]
    return [
        run if names.count(run.name) == 1 else replace(run, name=address)
        for run, address in zip(runs, addresses, strict=True)
    ]


def _read(address: str, tracking_uri: str | None) -> Results:
    if not address.startswith(("runs:/", "models:/")):
        root = Location.parse(address)
        if not root.exists():
            raise NloError(f"There is no run at {address}.")
        name = f"{root.parent.parent.name}, seed={root.name}" if root.parent.name == "seeds" else root.name
        return _from_files(name, address, *(root / file for file in _FILES))
    from ray_jobs.tracking.addresses import download_run_files

    names = [file.rpartition("/")[2] for file in _FILES]
    with scratch_folder() as scratch:
        name = download_run_files(address, store.store_uri(tracking_uri), names, scratch)
        return _from_files(name, address, *(Location.parse(scratch) / file for file in names))


def _from_files(name: str, address: str, metrics: Location, config: Location, leaderboard: Location) -> Results:
    if not (metrics.is_file() and config.is_file()):
        raise NloError(f"{address} has no report to compare. Name a finished run; for a trial, name its sweep.")
    try:
        settings = migrate.settings(flatten(parse_yaml(config.read_bytes(), f"{config} is not valid YAML")), config)
        results = Results(
            name, settings, metrics.read_json(), leaderboard.read_json() if leaderboard.is_file() else None
        )
        results.figure("rppl")
    except (ValueError, KeyError, TypeError) as error:
        raise NloError(f"The report of {address} is damaged. Write it again with `nlo evaluate`.") from error
    return results
