"""A trained booster that takes tables and gives labels as the user's data had them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from integrations.boosting.data import Columns
from integrations.boosting.library import Library
from tuner.space import Array


@dataclass(frozen=True, eq=False)
class Model:
    """It can be pickled.

    Attributes:
        booster: The library's own `Booster`. It takes `columns.encode(X)`.
        classes_: In the order of `predict_proba`'s columns; None for regression.
    """

    library: Library
    booster: Any
    columns: Columns
    classes_: Array | None

    def predict(self, X: Any) -> Array:
        """A class or a number for each row."""
        return self._outputs(X) if self.classes_ is None else self.classes_[self.predict_proba(X).argmax(1)]

    def predict_proba(self, X: Any) -> Array:
        """Rows x classes."""
        if self.classes_ is None:
            raise ValueError('a regression has no classes; tune with task="classification" for those')
        chances = self._outputs(X)
        return np.stack([1 - chances, chances], axis=1) if chances.ndim == 1 else chances

    def _outputs(self, X: Any) -> Array:
        return self.library.predict(self.booster, self.columns.encode(X))
