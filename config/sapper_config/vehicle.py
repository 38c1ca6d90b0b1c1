"""The vehicle's geometry and brakes, from which the interlock computes its limits."""

import math

from pydantic import Field

from sapper_config.base import StrictModel

KMH_PER_M_S = 3.6


class Vehicle(StrictModel):
    """The defaults describe a light truck on a dirt road. Measure your own."""

    wheels_behind_array_m: float = Field(3.0, gt=0, le=50)
    """From the array to the front of the leading tyres' contact with the ground."""
    track_m: float | None = Field(None, gt=0, le=20)
    """Between the middles of the left and right tyres. None: the wheels may be anywhere."""
    tyre_width_m: float = Field(0.6, gt=0, le=5)
    """The width of each wheel's path, with an allowance for steering."""
    braking_m_per_s2: float = Field(4.0, gt=0, le=15)
    """The lowest deceleration that the brakes achieve on the site's ground."""
    brake_delay_s: float = Field(0.1, ge=0, le=5)
    """From the interlock's stop to full braking."""
    margin_m: float = Field(0.25, ge=0, le=10)
    """How far short of an alarm's position the wheels must stop. It covers a mine's radius."""
    min_sensitivity: float = Field(0.5, ge=0, le=1)
    """Degraded ground stops the vehicle if its sensitivity is lower. 1 stops at all of it."""


def compute_stopping_distance_m(vehicle: Vehicle, speed_kmh: float, latency_s: float) -> float:
    """Return the distance from a scan's arrival to standstill, plus `vehicle.margin_m`."""
    speed = max(speed_kmh, 0.0) / KMH_PER_M_S
    reaction_m = speed * (latency_s + vehicle.brake_delay_s)
    return reaction_m + speed**2 / (2 * vehicle.braking_m_per_s2) + vehicle.margin_m


def compute_safe_speed_kmh(vehicle: Vehicle, latency_s: float, decision_lag_m: float) -> float:
    """Return the highest speed at which the wheels stop short of an alarm that is raised now.

    `decision_lag_m` is the distance from the array back to the last decided ground. This is the
    inverse of `compute_stopping_distance_m`.
    """
    distance_m = max(vehicle.wheels_behind_array_m - decision_lag_m - vehicle.margin_m, 0.0)
    braking = vehicle.braking_m_per_s2
    offset = braking * (latency_s + vehicle.brake_delay_s)
    return KMH_PER_M_S * (math.sqrt(offset**2 + 2 * braking * distance_m) - offset)
