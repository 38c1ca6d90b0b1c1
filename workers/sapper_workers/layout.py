"""The detector's grid, and the columns that a worker sends to fusion for each trace."""

STEP_M = 0.075
"""Rows are this far apart for a radar above the ground; `calibration` has the other cases."""
SAMPLES_PER_PERIOD = 4.7
WINDOW = 64
"""Samples in a trace on the grid."""
BOUNCE = 16
"""Where in the window the ground bounce is put."""
TOP = 8
"""The first sample of the window that the residual keeps."""
DEPTH = 48
"""Samples in a residual. The ground's surface is at `BOUNCE - TOP`."""
FEATURES = 16
SEQUENCE = 15
"""The most observations in a sequence."""

FEATURE_LAG = 5
"""An observation comes this many rows after the ground that it describes."""
SEQUENCE_LAG = FEATURE_LAG + SEQUENCE // 2
"""And a sequence's score this many."""
ENERGY_LAG = 2
PAD_ROWS = 24
"""Blank rows that follow a lane's end, a turn or a jump, to draw out every lagging score."""

# Columns of the row itself. The residual's unit is the ground bounce's amplitude.
RESIDUAL_OFFSET, SPREAD_OFFSET = 0, DEPTH
RESIDUAL = slice(RESIDUAL_OFFSET, RESIDUAL_OFFSET + DEPTH)
SPREAD = slice(SPREAD_OFFSET, SPREAD_OFFSET + DEPTH)  # the residual's usual size at each depth
# Columns that lag by FEATURE_LAG.
EDGES_OFFSET = 2 * DEPTH
BANDS_OFFSET = EDGES_OFFSET + FEATURES
EDGES = slice(EDGES_OFFSET, BANDS_OFFSET)  # the HMM's observation
BANDS = slice(BANDS_OFFSET, BANDS_OFFSET + FEATURES)  # sub-band amplitudes, for the hybrid
SHIFT = BANDS_OFFSET + FEATURES  # of the row itself: samples by which the bounce came late
SCALE = SHIFT + 1  # of the row itself: the bounce's strength against its usual one
ENERGY = SHIFT + 2  # lags by ENERGY_LAG
# Columns that lag by SEQUENCE_LAG.
HMM = SHIFT + 3
HYBRID = SHIFT + 4
PATH_OFFSET = SHIFT + 5
PATH = slice(
    PATH_OFFSET, PATH_OFFSET + 4
)  # where among the 15 each state starts, and the last one stops
# More columns of the row itself: the bounce against its running mean on that channel.
SHIFT_DEVIATION = SHIFT + 9  # in samples; negative over something that lies on the surface
SCALE_DEVIATION = SHIFT + 10  # the log of the ratio
BOUNCE_DEVIATIONS = slice(SHIFT_DEVIATION, SCALE_DEVIATION + 1)
COLUMNS = SHIFT + 16

REJECTED = -100.0
"""The score of a sequence that was rejected unscored."""
