"""The record of a finished run, and its stored form."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from dgrepro.errors import UsageError
from dgrepro.spec import RunSpec

FORMAT = 1

Series = Sequence[float | None]


@dataclass(frozen=True)
class Record:
    """What one run measured.

    Attributes:
        spec: The run.
        steps: Updates done at each checkpoint.
        scores: Series such as ``validation/accuracy`` or ``test/accuracy/-90%``, one value a checkpoint,
            ``None`` where it was not scored. Accuracies are fractions.
        losses: The first few training losses, which ``dgrepro verify --quick`` replays.
        provenance: Commit, versions, device, precision, the data's fingerprint, and seconds.
        diverged: Whether training stopped early at a loss that was not finite.
        winner: Id of the first-stage run that supplied the partners, if any.
        probes: The small arrays that figures need, by probe name.
    """

    spec: RunSpec
    steps: Sequence[int]
    scores: Mapping[str, Series]
    losses: Series
    provenance: Mapping[str, Any]
    diverged: bool = False
    winner: str | None = None
    probes: Mapping[str, Any] = field(default_factory=dict)

    def covers(self, spec: RunSpec) -> bool:
        """Whether this is a record of ``spec`` with every probe that it asks for."""
        return self.spec.id == spec.id and set(spec.probes) <= set(self.spec.probes)

    def to_line(self) -> str:
        body = {"format": FORMAT, "id": self.spec.id, **vars(self), "spec": self.spec.to_json()}
        return json.dumps(body, separators=(",", ":"), allow_nan=False)

    @classmethod
    def from_line(cls, line: str | bytes) -> Self:
        """Read one stored line.

        Raises:
            UsageError: If a newer release wrote it.
            ValueError: If it is cut short or damaged.
        """
        body = json.loads(line)
        try:
            if (version := body.pop("format")) > FORMAT:
                raise UsageError(
                    f"record {body.get('id')} has format {version}, and this release reads up to format "
                    f"{FORMAT}. Upgrade dgrepro, or point DGREPRO_HOME at another folder."
                )
            stored_id, spec = body.pop("id"), RunSpec.from_json(body.pop("spec"))
            record = cls(spec=spec, **body)
            whole = record.scores and all(len(s) == len(record.steps) for s in record.scores.values())
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError("not a record") from error
        if spec.id != stored_id or not whole:
            raise ValueError("the record contradicts itself")
        return record
