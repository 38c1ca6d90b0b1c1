"""Operator-facing text for each coverage reason: the cause, and what to do about it."""

REASON_DESCRIPTIONS: dict[str, str] = {
    "ok": "The reference mine would have raised an alarm here.",
    "learning": "The background was still being estimated. Drive this ground again.",
    "clutter": (
        "Echoes of grass, stones or a rough surface can hide a mine. "
        "Cut the vegetation, or use another method."
    ),
    "attenuation": (
        "Little signal returns from a mine's depth, as in wet clay. "
        "Drive again when the soil is drier, or use another method."
    ),
    "noise": (
        "Receiver noise is high against the ground echo. "
        "Check the transmitter, the cables and the array's height."
    ),
    "interference": "Another transmitter is in the radar's band. Switch it off, and drive again.",
    "distorted": (
        "The traces differ from those of a working radar over soil. "
        "Check the radar's gain, filter and data format settings."
    ),
    "short_line": (
        "The line is too short to estimate a background. Record at least 2 m, or give --background."
    ),
    "coarse_step": "Scans are so far apart that a mine can lie between two. Drive more slowly.",
    "long_wavelength": "The pulse is under 500 MHz, too low to resolve a mine. Change the antenna.",
    "short_window": "Traces end above a mine's depth. Lengthen the time window.",
    "clipped": "This channel always clips. Lower the receiver gain.",
    "odometer": (
        "The odometer disagreed with the GNSS fixes or with the traces, so positions are "
        "estimates. Check the wheel encoder, and drive this ground again."
    ),
    "saturated": "The receiver saturated, as it can over metal. Inspect the ground.",
    "bounce_lost": "The ground echo was missing or out of range. Check the array's height.",
    "copied": "This channel duplicates another one. Check the antenna switch and the data format.",
    "looped": "The radar replayed earlier scans. Restart the radar, and drive again.",
    "frozen": (
        "The traces did not change while the odometer advanced. "
        "Check that the array is lowered and the radar is sampling."
    ),
    "no_ground": "There is no echo from the ground. Lower the array, and drive again.",
    "glitch": "Traces held spikes or bursts of noise. Check the cables and connectors.",
    "repeated": "The radar repeated its previous trace, as it does when driven too fast.",
    "dead": "The channel gave no signal. Check its antenna and cable.",
    "non_finite": "Traces held NaN or infinite samples. Check the radar's driver.",
    "missing": "No scans arrived for this ground. Drive it again.",
    "unreported": "No coverage was recorded for this ground. Drive it again.",
    "between_channels": "The channels are too far apart to cover this strip. Drive an offset pass.",
}
