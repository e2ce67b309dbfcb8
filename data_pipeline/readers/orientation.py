"""Decide what to do with text that states its own languages: which way round it goes, and whether it is wanted."""

from polyhead.data_pipeline.inputs.reading import NoCorpus, Pair, ReadOptions
from polyhead.data_pipeline.text.languages import CLOSE, Languages, grade


def has_better(code: str, others: set[str], languages: Languages) -> bool:
    """Tell whether `code` is of another script or region than was asked for, and one of `others` comes closer."""
    if not (found := languages.match(code)) or found[1] >= CLOSE:
        return False
    rivals = filter(None, map(languages.match, others))
    return any(side == found[0] and grade(score) > grade(found[1]) for side, score in rivals)


def is_wanted(code: str, reading: ReadOptions) -> bool:
    """Tell whether to read text whose tag fits a side.

    Text of another script or region is read only if the whole file has nothing closer, and then with a warning.
    """
    reading.stated.add(code)
    if not (found := reading.languages.match(code)) or found[1] >= CLOSE:
        return True
    if has_better(code, reading.all_stated(), reading.languages):
        return False
    key = f"data.{('source', 'target')[found[0]]}_lang={reading.languages[found[0]]}"
    reading.warn(f"text tagged {code} is read for {key}, as none is closer. Its script or region may be another.")
    return True


class Orientation:
    """Puts a pair that states its own languages in the wanted direction, or drops it if they are other languages."""

    def __init__(self, place: str, reading: ReadOptions) -> None:
        self._place, self._reading = place, reading
        self._kept = False
        self._others: dict[str, None] = {}

    def finish(self) -> None:
        """Warn of the pairs that were dropped, or raise an error if all were."""
        others, languages = "; ".join(self._others), self._reading.languages
        if others and not self._kept:
            raise NoCorpus(f"{self._place} has pairs of {others}, and none of {languages}.")
        if others:
            self._reading.warn(f"{self._place}: pairs of {others} are left out, as they are not those of {languages}.")

    def __call__(self, pair: Pair, first: str, second: str) -> Pair | None:
        """Return the pair as source and target. `first` and `second` name its languages, and may be empty."""
        languages = self._reading.languages
        if languages.source == languages.target:
            return pair
        sides = [self._side(code.strip()) for code in (first, second)]
        if None in sides or sides[0] == sides[1] != -1:
            if len(self._others) < 5:
                self._others[f"{first[:20]!r} and {second[:20]!r}"] = None
            return None
        self._kept = True
        return (pair[1], pair[0]) if sides[0] == 1 or sides[1] == 0 else pair

    def _side(self, name: str) -> int | None:
        """Return the side of a language's code or name, -1 if there is no name, and None for another language."""
        languages = self._reading.languages
        if not name:
            return -1
        code = name if languages.match(name) else languages.code_of(name) or name
        return found[0] if (found := languages.match(code)) and is_wanted(code, self._reading) else None
