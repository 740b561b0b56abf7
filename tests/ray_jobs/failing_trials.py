"""`nlo` with trial processes that die at moments which a kill from outside seldom hits.

The trial of gan.penalty=3 dies once, as it takes over another trial's process. That of gan.penalty=4 dies whenever it
trains. Each death adds the penalty to the file that the first argument names.
"""

import os
import sys
from pathlib import Path

from ray_jobs.cli import main
from ray_jobs.trials.job import SweepJob


def make_trials_die(deaths):
    from ray_jobs.trials import tuner

    def die(penalty):
        with deaths.open("a") as file:
            file.write(str(penalty))
        os._exit(1)

    class Dying(tuner.TrialActor):
        def reset_config(self, new_config):
            if new_config["gan.penalty"] == 3 and "3" not in deaths.read_text():
                die(3)
            return super().reset_config(new_config)

        def step(self):
            known = self._shared.journal.trial_of(self.config)
            is_replay = known and known.state == "failed"
            return die(4) if self.config["gan.penalty"] == 4 and not is_replay else super().step()

    tuner.TrialActor = Dying


if __name__ == "__main__":
    deaths, choose = Path(sys.argv.pop(1)), SweepJob.choose
    deaths.touch()

    def once_ray_may_be_imported(*arguments):
        make_trials_die(deaths)
        return choose(*arguments)

    SweepJob.choose = once_ray_may_be_imported
    main()
