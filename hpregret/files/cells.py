"""A column of raw text that knows where in the file each cell came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Cells:
    """Cell `i` holds `texts[codes[i]]`, so each distinct text is cleaned once however long the file is."""

    texts: list[str]
    codes: np.ndarray
    place: Callable[[int], str]
    # Files with semicolons come from places that write 1,5 for one and a half.
    semicolons: bool = False

    @classmethod
    def of(cls, cells: Sequence[str] | np.ndarray, place: Callable[[int], str], semicolons: bool = False) -> "Cells":
        codes, texts = pd.factorize(np.asarray(cells, dtype=object))
        return cls(list(texts), codes, place, semicolons)

    def first_place(self, code: int) -> str:
        return self.place(int(np.argmax(self.codes == code)))

    def text_at(self, position: int) -> str:
        return self.texts[self.codes[position]]
