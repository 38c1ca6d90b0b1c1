"""The models that the daemon has used, stored in its state directory by name."""

from pathlib import Path

from sapper_config.base import InputError
from sapper_config.detection import DetectorSettings
from sapper_workers.model.file import Model, load_model
from sapper_workers.pipeline import Pipeline
from sapper_workers.records import Geometry


class ModelStore:
    def __init__(self, state_dir: Path, settings: DetectorSettings) -> None:
        self.directory = state_dir / "models"
        self._settings = settings
        self.configured = self._latest = self._validate_model(load_model(settings.model))

    def get_path(self, name: str) -> Path:
        return self.directory / f"{name}.npz"

    def save_model(self, model: Model) -> None:
        if not self.get_path(model.name).exists():
            self.directory.mkdir(exist_ok=True)
            model.save(self.get_path(model.name))

    def get_model(self, name: str) -> Model:
        if name == self.configured.name:
            return self.configured
        if name != self._latest.name:
            model = load_model(self.get_path(name))
            if model.name != name:
                raise InputError(f"{self.get_path(name)} holds model {model.name}, not {name}")
            self._latest = self._validate_model(model)
        return self._latest

    def _validate_model(self, model: Model) -> Model:
        """Refuse a model that lacks a part that the settings need, before a lane uses it."""
        Pipeline(Geometry(64, 0.1, 0.075, (0.0, 0.2, 0.4)), model, self._settings)
        return model
