"""What a run's `corpus.personal` asks of the text that its model writes."""

from nlo_core.corpus.personal.census import Withheld
from nlo_core.corpus.shards import MapShards, shard_names
from nlo_core.pipeline.plan import Plan


def withheld_values(plan: Plan, map_shards: MapShards = lambda work, items: [*map(work, items)]) -> Withheld | None:
    """The values that no sample may have. `None` unless the model has learnt some that it must not repeat."""
    if plan.settings.corpus.personal != "withhold":
        return None
    return Withheld.of([plan.corpus.folder / name for name in shard_names(plan.corpus.folder, "train")], map_shards)
