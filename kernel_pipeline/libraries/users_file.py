"""`export --into`: adds picks to a file that the user already has, and keeps its other rows."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple

from kernel_pipeline.libraries.picks import RankedKernel, RankedProblem, Tally
from kernel_pipeline.runtime.plurals import counted


class Entry(NamedTuple):
    """A line of the file, or the few that belong together. One with no key is no row."""

    text: str
    key: Hashable = None
    kernel: str = ""
    ms: float = math.nan
    """Infinite in an export's row that has no room to say if it was timed: any timing beats it."""
    is_predicted: bool = False


class UsersFile:
    def __init__(self, entries: Iterable[Entry] = (), *, last_counts: bool = False) -> None:
        """Of rows with one key, a library takes the first, or with `last_counts` the last."""
        self._entries = list(entries)
        keyed = [(e.key, place) for place, e in enumerate(self._entries) if e.key is not None]
        self._places = dict(keyed if last_counts else reversed(keyed))
        self._spared: set[Hashable] = set()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def keeps(
        self,
        key: Hashable,
        problem: RankedProblem,
        spell: Callable[[RankedKernel], str],
        tally: Tally,
    ) -> bool:
        """Whether its row stays. A measured one yields only to a timing: a faster or right one.

        `spell` gives a kernel as the file names it.
        """
        if key not in self._places or (row := self._entries[self._places[key]]).is_predicted:
            return False
        if row.kernel in map(spell, problem.suspects()):
            if problem.is_measured:
                return False
            tally.warnings.append(
                f"{problem.place}the row that stays for it names a kernel that has given wrong"
                " results. Time the problem, and export again"
            )
        timed = [p for p in problem.with_measured_times().ranked if problem.was_timed(p.kernel)]
        # Our timing of its kernel was taken under the same conditions as that of the pick.
        its_ms = next((pick.ms for pick in timed if spell(pick) == row.kernel), row.ms)
        if problem.is_measured and spell(timed[0]) != row.kernel and timed[0].ms < its_ms:
            return False
        self._spared.add(key)
        return True

    def with_rows(self, rows: Mapping[Hashable, str], tally: Tally) -> str:
        """Puts each row in the place of the one with its key, or else at the end."""
        texts = [entry.text for entry in self._entries]
        for key, text in rows.items():
            if key in self._places:
                texts[self._places[key]] = text
            else:
                texts.append(text)
        if self:
            kept = f"{counted(len(self._places.keys() - rows.keys()), 'row')} kept"
            spared = f", of which {len(self._spared):,} measured for these problems"
            tally.remarks.append(kept + spared * bool(self._spared))
        return "".join(f"{text}\n" for text in texts)
