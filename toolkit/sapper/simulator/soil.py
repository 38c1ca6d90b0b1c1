"""What a road is made of, and how it varies from place to place."""

from typing import Self

import numpy as np
from pydantic import Field

from sapper_config.base import StrictModel
from sapper_workers.records import F64


class Soil(StrictModel):
    permittivity: float = Field(ge=1.5, le=40)
    loss_db_per_m: float = Field(ge=0, le=500)
    """One way."""
    roughness_m: float = Field(ge=0, le=0.05)
    """Of the surface, over distances shorter than a wavelength."""
    mottling: float = Field(ge=0, le=0.5)
    """The relative deviation of the permittivity, over a few centimetres."""
    rocks_per_m2: float = Field(ge=0, le=20)
    subgrade_m: float = Field(ge=0.05, le=2)
    """Mean depth of the layer under the road."""
    subgrade_reflection: float = Field(ge=-1, le=1)
    # Only the full-wave solver models the rest.
    dispersion: float = Field(0, ge=0, le=0.8)
    """The share of the susceptibility that relaxes, with one Debye pole of 0.1 ns."""
    top_ratio: float = Field(1, ge=0.1, le=10)
    """The permittivity at the surface over that below `top_m`: a drier or wetter top."""
    top_m: float = Field(0.05, ge=0.005, le=1)
    stones: float = Field(0, ge=0, le=0.6)
    """The share of the volume that is stones of a few centimetres."""
    rut_m: float = Field(0, ge=0, le=0.15)
    furrow_m: float = Field(0, ge=0, le=0.1)
    """The amplitude of furrows or washboard."""
    furrow_period_m: float = Field(0.5, ge=0.06, le=5)
    furrow_bearing_deg: float = 0
    """0 for furrows that run along the track, 90 for washboard."""
    grass_m: float = Field(0, ge=0, le=0.5)
    grass_density: float = Field(0.2, ge=0, le=3)
    """What the grass adds to the air's permittivity near the ground, on average."""

    @property
    def index(self) -> float:
        """The refractive index."""
        return float(self.permittivity**0.5)

    @property
    def reflection(self) -> float:
        """Of the surface, from above."""
        return (1 - self.index) / (1 + self.index)

    def blend(self, other: Self, share: float) -> Self:
        if share <= 0 or share >= 1:
            return self if share <= 0 else other
        return self.model_copy(
            update={name: value + share * (getattr(other, name) - value) for name, value in self}
        )


def _create_soil(*values: float) -> Soil:
    return Soil(**dict(zip(Soil.model_fields, values, strict=False)))


SOILS = {
    "sand": _create_soil(3.6, 3, 0.002, 0.03, 0.1, 0.3, -0.02),
    "gravel": _create_soil(5.0, 6, 0.0035, 0.08, 1.6, 0.18, -0.06),
    "dirt": _create_soil(5.8, 9, 0.0027, 0.05, 0.5, 0.2, -0.03),
    "loam": _create_soil(9.5, 17, 0.004, 0.09, 0.4, 0.2, -0.015),
    "clay": _create_soil(14.0, 35, 0.003, 0.06, 0.2, 0.22, -0.02),
}


class RandomField:
    """A smooth random field of unit deviation, defined over a lane of any length."""

    COUNT = 24

    def __init__(
        self, rng: np.random.Generator, along_m: tuple[float, float], across_m: float = np.inf
    ) -> None:
        """Wavelengths lie within `along_m` along the track, and are about `across_m` across it."""
        shortest, longest = np.log(along_m)
        self._along = 2 * np.pi / np.exp(rng.uniform(shortest, longest, self.COUNT))
        self._across = rng.normal(0, 2 * np.pi / across_m, self.COUNT)
        self._phase = rng.uniform(0, 2 * np.pi, self.COUNT)

    def sample_points(self, along_m: F64, across_m: F64) -> F64:
        """At scattered points that lie near each other."""
        # Single precision is several times faster, and exact enough from a nearby origin.
        origin_m = along_m[0] if len(along_m) else 0.0
        phase = np.outer((along_m - origin_m).astype("f4"), self._along.astype("f4"))
        phase += np.outer(across_m.astype("f4"), self._across.astype("f4"))
        phase += ((self._phase + origin_m * self._along) % (2 * np.pi)).astype("f4")
        return np.asarray(np.cos(phase).sum(axis=1, dtype=float) * (2 / self.COUNT) ** 0.5)

    def sample_grid(self, along_m: F64, across_m: F64) -> F64:
        """As [along, across]."""
        rows = np.exp(1j * (np.outer(along_m, self._along) + self._phase))
        columns = np.exp(1j * np.outer(self._across, across_m))
        return np.asarray((rows @ columns).real * (2 / self.COUNT) ** 0.5)
