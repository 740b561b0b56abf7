"""The code of a logged MLflow model. It is copied into that model with `nlo_core`, and imports nothing else of ours."""

from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

from nlo_core import NloError, OutlineModel

MAX_SENTENCES = 10_000
"""The most sentences that one call may ask for."""
_UNSET = -1
"""The default of `temperature` and of `seed`, since a parameter of MLflow's cannot default to `None`."""


class Sampler(PythonModel):
    """A row of the input asks for `n` sentences. A row of the output is a `text`, with its input `row`."""

    def load_context(self, context: PythonModelContext) -> None:
        self._model = OutlineModel.load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        if model_input["n"].clip(0, MAX_SENTENCES + 1).sum() > MAX_SENTENCES:
            raise MlflowException.invalid_parameter_value(f"A call writes at most {MAX_SENTENCES:,} sentences.")
        settings = dict(params or {})
        if settings.get("temperature") == _UNSET:
            del settings["temperature"]
        seed, rows = settings.pop("seed", _UNSET), []
        for number, request in enumerate(model_input.to_dict("records")):
            steering = {name: request[name] for name in ("label", "given") if pd.notna(request.get(name))}
            try:
                texts = self._model.sample(
                    request["n"], seed=None if seed < 0 else seed + number, **steering, **settings
                )
            except NloError as error:
                raise MlflowException.invalid_parameter_value(str(error)) from error
            rows += [(number, text) for text in texts]
        return pd.DataFrame(rows, columns=["row", "text"])


set_model(Sampler())
