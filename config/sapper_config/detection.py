"""Settings that decide which alarms a lane gives."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from sapper_config.base import StrictModel

DEFAULT_DETECTOR = "default"


class RadarProfile(StrictModel):
    """What is known of a radar. Whatever is left out is measured over a lane's first metres."""

    pulse_ghz: float | None = Field(None, gt=0.001, le=100)
    """Centre frequency of the ground bounce."""
    bounce_ns: float | None = Field(None, ge=0)
    """Time of the ground bounce after a trace's first sample."""


class DetectorSettings(StrictModel):
    """Which detector raises alarms, and how readily."""

    name: str = DEFAULT_DETECTOR
    """A built-in detector, or one that an installed package registers."""
    model: Path | None = None
    """A model file; the shipped model if left out."""
    threshold: float | None = None
    """The least score that raises an alarm; the model's own if left out."""
    false_alarms_per_m2: float | None = Field(None, gt=0, le=1)
    """Sets the threshold to the one that gave this rate on the model's training lanes."""
    wires: bool = True
    """Whether the default detector also looks for buried wires."""
    anomalies: bool = True
    """Whether the default detector also reports strong anomalies that are no known mine."""
    soil_velocity_m_per_ns: float | None = Field(None, ge=0.03, le=0.3)
    """Turns an echo's delay into a depth; that of the model's training soils if left out."""
    adapt_background: bool = True
    """Whether each channel's background model follows the ground (the paper's Algorithm 2)."""
    sub_sample_shifts: bool = True
    """False aligns traces by whole samples, as the method before the paper did."""
    trim_sequences: bool = True
    """False scores every sequence at full length, with no trimming or early rejection."""

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if self.threshold is not None and self.false_alarms_per_m2 is not None:
            raise ValueError("set threshold or false_alarms_per_m2, not both")
        return self
