"""`nlo` with trial processes that die at moments which a kill from outside seldom hits.

Trial 2 dies once, as it takes over another trial's process. Trial 3 dies whenever it trains. Each death adds the
trial's number to the file that the first argument names.
"""

import os
import sys
from pathlib import Path

from ray_jobs.cli import main
from ray_jobs.sweep.job import SweepJob


def make_trials_die(deaths):
    from ray_jobs.sweep import tuner

    def die(number):
        with deaths.open("a") as file:
            file.write(str(number))
        os._exit(1)

    class Dying(tuner.TrialActor):
        def reset_config(self, new_config):
            if new_config["number"] == 2 and "2" not in deaths.read_text():
                die(2)
            return super().reset_config(new_config)

        def step(self):
            return die(3) if self.config["number"] == 3 else super().step()

    tuner.TrialActor = Dying


if __name__ == "__main__":
    deaths, choose = Path(sys.argv.pop(1)), SweepJob.choose
    deaths.touch()

    def once_ray_may_be_imported(*arguments):
        make_trials_die(deaths)
        return choose(*arguments)

    SweepJob.choose = once_ray_may_be_imported
    main()
