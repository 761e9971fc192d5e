"""A column of raw text that knows where in the file each cell came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .spelling import clean_label, twin_key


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

    def without(self, marks: Sequence[str]) -> "Cells":
        """With the cells that hold one of these marks for a missing value made empty."""
        keys = {twin_key(clean_label(mark)) for mark in marks}
        keys |= {key.replace(".", ",") for key in keys if self.semicolons and key != "."}
        return (
            replace(self, texts=["" if twin_key(clean_label(x)) in keys else x for x in self.texts]) if keys else self
        )

    def first_place(self, code: int) -> str:
        return self.place(int(np.argmax(self.codes == code)))

    def text_at(self, position: int) -> str:
        return self.texts[self.codes[position]]
