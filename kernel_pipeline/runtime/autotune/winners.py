"""Which configuration a key was given before, by any process that shares the workspace."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Any

from ..code_hash import KernelOrigin
from ..values import digest
from .journal import Journal, Winner
from .kernel_call import KernelCall, bucket_of
from .options import Options
from .triton_config import parameters_of

Config = Any


@dataclass(frozen=True)
class Winners:
    """The recorded winners of one call's key."""

    journal: Journal
    options: Options
    key: str
    bucket: tuple[int, ...]

    @classmethod
    def of(
        cls,
        journal: Journal,
        options: Options,
        call: KernelCall,
        origin: KernelOrigin,
        release: str,
        listed: Sequence[Config],
    ) -> "Winners":
        """A winner holds for one source, Triton release, GPU, key and list of configurations."""
        kernel = (origin.code_hash, origin.variant, release, sorted(map(_digest_of, listed)))
        key = digest(kernel, astuple(call.target.gpu), call.by_position, call.dtypes)
        return cls(journal, options, key, bucket_of(call.sizes))

    def find(self, allowed: Sequence[Config], *, of_any_size: bool = False) -> Config | None:
        """Returns the newest winner of the nearest sizes."""
        configs = {_digest_of(config): config for config in reversed(allowed)}
        frozen, by_size = self.options.frozen, self.options.by_size
        winners = [
            winner
            for winner in self.journal.winners(self.key)
            if winner.config in configs
            and (winner.is_timed or frozen)
            and (winner.bucket == self.bucket or of_any_size or not by_size)
        ]
        if by_size or not frozen:  # else ranks whose first calls differ in size must still agree
            winners.sort(key=self._distance)
        return configs[winners[0].config] if winners else None

    def settle(self, choice: Config, rivals: Sequence[Config], *, is_timed: bool) -> Config:
        """Records a choice, unless another process was sooner with one of `rivals`.

        Returns the one that stands.
        """
        with self.journal.locked():
            if (sooner := self.find(rivals)) is not None:
                return sooner
            self.journal.add_winner(self.key, Winner(_digest_of(choice), self.bucket, is_timed))
        return choice

    def _distance(self, winner: Winner) -> int:
        return sum(abs(a - b) for a, b in zip(winner.bucket, self.bucket, strict=False))


def _digest_of(config: Config) -> str:
    return digest(parameters_of(vars(config)))
