"""The stage that looks at one channel at a time: preprocessing, the HMM and the hybrid."""

import numpy as np

from sapper_config.detection import DetectorSettings
from sapper_workers.detectors.hmm import adaptation, hybrid, sequences
from sapper_workers.detectors.hmm.gaussian_hmm import create_scorer
from sapper_workers.detectors.interface import HYBRID_COLUMN
from sapper_workers.detectors.registry import get_detector
from sapper_workers.layout import COLUMNS
from sapper_workers.model.file import Model
from sapper_workers.preprocessing import alignment, background, features
from sapper_workers.records import F32, U8, Reason, Scored

_CHUNK_TRACES = 1024  # their columns stay in the second-level cache from one step to the next
_RESET = bytes([Reason.RESET])


def _needs_hybrid(settings: DetectorSettings) -> bool:
    return HYBRID_COLUMN in get_detector(settings.name).inputs


class Preprocessor:
    """From traces on the grid to residuals and features. It needs no model."""

    STATE: tuple[str, ...] = ("_aligner", "_background", "_features")

    def __init__(self, settings: DetectorSettings, channels: int) -> None:
        self._channels, self._whole_samples = channels, not settings.sub_sample_shifts
        self._with_bands = _needs_hybrid(settings)
        self._chunk_rows = max(16, _CHUNK_TRACES // channels)
        self._reset_state()

    def push(self, traces: F32, reasons: U8) -> Scored:
        """Take `traces` [row, channel, sample] and their `reasons` [row, channel]."""
        traces = np.require(traces, np.float32, ("C", "W"))
        if traces.shape[1:] != self._aligner.references.shape or reasons.shape != traces.shape[:2]:
            raise ValueError(f"traces of shape {traces.shape} for {self._channels} channels")
        values = np.empty((*reasons.shape, COLUMNS), np.float32)
        reasons = np.array(reasons, np.uint8, order="C")
        first_reasons, start = reasons[:, 0].tobytes(), 0
        while start < len(traces):
            if first_reasons.startswith(_RESET, start):
                self._reset_state()
            stop = start + self._chunk_rows
            next_reset = first_reasons.find(_RESET, start + 1, stop)
            part = slice(start, stop if next_reset < 0 else next_reset)
            self._fill_columns(traces[part], reasons[part], values[part])
            start = part.stop
        return Scored(values, reasons)

    def _reset_state(self) -> None:
        """Forget the radar and the ground, as after a new calibration."""
        self._aligner = alignment.create_aligner(self._channels, self._whole_samples)
        self._background = background.create_background_estimate(self._channels)
        self._features = features.create_feature_state(self._channels)

    def _fill_columns(self, traces: F32, reasons: U8, values: F32) -> None:
        alignment.align_traces(self._aligner, traces, reasons, values)
        background.subtract_background(self._background, reasons, values)
        features.extract_features(self._features, reasons, values, self._with_bands)


class SequenceScorer:
    """From features to the scores of the HMM and the hybrid."""

    STATE = ("_sequences", "_backgrounds")

    def __init__(self, model: Model, settings: DetectorSettings, channels: int) -> None:
        self._channels = channels
        self._options = sequences.SequenceOptions(
            trim=settings.trim_sequences,
            adapt=settings.adapt_background,
            hybrid=_needs_hybrid(settings),
        )
        self._load_model(model)
        self.reset_state()

    def set_model(self, model: Model) -> None:
        """Change models. The adapted background is kept if it started from the same HMM."""
        if model.name == self._model_name:
            return
        previous = self._trained_background
        self._load_model(model)
        if not all(map(np.array_equal, previous, self._trained_background, strict=True)):
            self._reset_backgrounds()

    def reset_state(self) -> None:
        self._sequences = sequences.create_sequence_state(self._channels)
        self._reset_backgrounds()

    def fill_scores(self, reasons: U8, values: F32) -> None:
        models = self._mine, self._backgrounds, self._perceptron
        sequences.score_sequences(self._sequences, *models, self._options, reasons, values)

    def _load_model(self, model: Model) -> None:
        self._model_name: str = model.name
        self._mine = create_scorer(model.get_hmm("mine"))
        self._perceptron = hybrid.create_perceptron(model.get_part("hybrid"))
        self._trained_background = model.get_hmm("background")

    def _reset_backgrounds(self) -> None:
        trained = self._trained_background
        self._backgrounds = adaptation.create_background_models(trained, self._channels)


class ChannelBank(Preprocessor):
    """Preprocesses and scores some of an array's channels."""

    STATE = (*Preprocessor.STATE, "_scorer")

    def __init__(self, model: Model, settings: DetectorSettings, channels: int) -> None:
        self._scorer = SequenceScorer(model, settings, channels)
        super().__init__(settings, channels)

    def set_model(self, model: Model) -> None:
        self._scorer.set_model(model)

    def _reset_state(self) -> None:
        super()._reset_state()
        self._scorer.reset_state()

    def _fill_columns(self, traces: F32, reasons: U8, values: F32) -> None:
        super()._fill_columns(traces, reasons, values)
        self._scorer.fill_scores(reasons, values)
