"""What every group of settings shares."""

from pydantic import BaseModel, ConfigDict


class InputError(ValueError):
    """User input is invalid. The message is one line and names the cause."""


class StrictModel(BaseModel):
    """Settings that refuse unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)
