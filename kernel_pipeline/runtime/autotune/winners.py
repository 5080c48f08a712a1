"""Which configuration a key was given before, by any process that shares the workspace."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple

from ..code_hash import KernelOrigin
from ..values import digest
from .journal import Journal, Winner
from .kernel_call import KernelCall, bucket_of
from .options import Options
from .triton_config import parameters_of

Config = Any
_FAR = 4  # doublings, summed over the sizes


class Found(NamedTuple):
    config: Config
    is_far: bool
    """Whether it was chosen on sizes far from this call's."""


@dataclass(frozen=True)
class Winners:
    """The recorded winners of one call's key."""

    journal: Journal
    options: Options
    key: str
    bucket: tuple[int, ...]
    digests: dict[int, str]
    """By the id of each listed configuration."""

    @classmethod
    def of(
        cls,
        journal: Journal,
        options: Options,
        call: KernelCall,
        origin: KernelOrigin,
        release: str,
        tuner: Any,
    ) -> "Winners":
        """A winner holds for one source, Triton release, GPU, key, list and `do_bench`."""
        digests = _digests(tuner.configs)
        clock = getattr(tuner._do_bench, "__qualname__", type(tuner._do_bench).__name__)
        kernel = (origin.code_hash, origin.variant, release, sorted(digests.values()), clock)
        key = digest(kernel, astuple(call.target.gpu), call.by_position, call.dtypes)
        return cls(journal, options, key, bucket_of(call.sizes), digests)

    def find(self, allowed: Sequence[Config], *, of_any_size: bool = False) -> Found | None:
        """Returns the newest winner of the nearest sizes."""
        configs = {self._digest_of(config): config for config in reversed(allowed)}
        frozen, by_size = self.options.frozen, self.options.by_size
        winners = [
            winner
            for winner in self.journal.winners(self.key)
            if winner.config in configs
            and (winner.is_timed or frozen)
            and (winner.bucket == self.bucket or of_any_size or not by_size)
        ]
        if not winners:
            return None
        # Frozen ranks must agree even if their first calls differ in size.
        winner = winners[0] if frozen and not by_size else min(winners, key=self._distance)
        return Found(configs[winner.config], self._distance(winner) >= _FAR)

    def settle(self, choice: Config, rivals: Sequence[Config], *, is_timed: bool) -> Config:
        """Records a choice, unless another process was sooner with one of `rivals`.

        Returns the one that stands.
        """
        with self.journal.locked():
            if sooner := self.find(rivals):
                return sooner.config
            winner = Winner(self._digest_of(choice), self.bucket, is_timed)
            self.journal.add_winner(self.key, winner)
        return choice

    def _distance(self, winner: Winner) -> int:
        return sum(abs(a - b) for a, b in zip(winner.bucket, self.bucket, strict=False))

    def _digest_of(self, config: Config) -> str:
        # Pruning, or Triton's disk cache, may make new objects.
        return self.digests.get(id(config)) or _digests([config])[id(config)]


def _digests(configs: Sequence[Config]) -> dict[int, str]:
    """Configurations that differ in a hook alone are told apart by their order."""
    earlier: Counter[str] = Counter()
    digests = {}
    for config in configs:
        parameters = digest(parameters_of(vars(config)))
        digests[id(config)] = digest(parameters, earlier[parameters])
        earlier[parameters] += 1
    return digests
