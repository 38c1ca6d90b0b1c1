"""Where a learned model came from. It is kept inside the model, so a copy still says."""

import numpy as np
from pydantic import BaseModel, ValidationError

from sapper_workers.model.file import Model


class Origin(BaseModel):
    text: str = "trained"
    base: str = ""
    """The model that learning started from."""
    digs: tuple[int, ...] = ()
    """The reports that it learned from, by their numbers in the daemon's journal."""


def read_origin(model: Model) -> Origin:
    try:
        return Origin.model_validate_json(model.arrays.get("origin/json", np.empty(0)).tobytes())
    except ValidationError:
        return Origin()


def with_origin(model: Model, origin: Origin) -> Model:
    return model.replace_part(
        "origin", {"json": np.frombuffer(origin.model_dump_json().encode(), "u1")}
    )
