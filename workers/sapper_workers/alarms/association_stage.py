"""The last stage, which runs in fusion: from the array stage's output to alarms and coverage."""

from collections.abc import Iterable

from sapper_workers.alarms.array_output import ArrayOutput
from sapper_workers.alarms.association import AlarmAssociator
from sapper_workers.alarms.store import AlarmStore
from sapper_workers.records import Alarm, DetectionUpdate


class AssociationStage:
    """One lane's alarms. Objects among the `known` alarms keep their ids when found again."""

    def __init__(self, first_id: int = 1, known: Iterable[Alarm] = ()) -> None:
        self._store = AlarmStore(first_id, known)
        self._associator = AlarmAssociator(self._store)

    @property
    def next_id(self) -> int:
        return self._store.next_id

    def push(self, output: ArrayOutput) -> DetectionUpdate:
        update = DetectionUpdate(coverage=output.build_coverage())
        for observation in output.observations:
            self._associator.associate(observation, update)
        return update

    def finish(self) -> DetectionUpdate:
        """Settle the open alarms. Push the output of `ArrayStage.finish` first."""
        update = DetectionUpdate()
        self._associator.settle_all(update)
        return update
