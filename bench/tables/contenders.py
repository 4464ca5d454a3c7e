"""Each contender with its defaults, from a raw frame to predictions or probabilities."""

from typing import Any

import numpy as np
import pandas as pd


def _texts(frame: pd.DataFrame) -> list[str]:
    return frame.select_dtypes(
        exclude=["number", "bool", "datetime", "datetimetz"]
    ).columns.tolist()


def _with_numeric_dates(frame: pd.DataFrame) -> pd.DataFrame:
    """The trees take no dates, so they get the parts that a careful user would give them."""
    for name in frame.select_dtypes(["datetime", "datetimetz"]):
        parts = frame[name].dt
        frame = frame.assign(
            **{
                f"{name}_{part}": getattr(parts, part)
                for part in ("day_of_week", "day_of_year", "hour")
            },
            **{name: frame[name].astype("int64")},
        )
    return frame


class Contender:
    model: Any

    def prepare(self, frame: pd.DataFrame) -> pd.DataFrame:
        """What the user must do to a frame first. It is not timed."""
        return frame

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        self.model.fit(X, y)


class Fastnets(Contender):
    def __init__(self, classifies: bool, n_jobs: int) -> None:
        import fastnets

        kind = fastnets.TabularClassifier if classifies else fastnets.TabularRegressor
        self.model = kind(random_state=0, n_jobs=n_jobs)


class CatBoost(Contender):
    def __init__(self, classifies: bool, n_jobs: int) -> None:
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        self.model = kind(thread_count=n_jobs, verbose=False, allow_writing_files=False)

    def prepare(self, frame: pd.DataFrame) -> pd.DataFrame:
        return _with_numeric_dates(frame).fillna(dict.fromkeys(_texts(frame), "missing"))

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        self.model.fit(X, y, cat_features=_texts(X))


class LightGBM(Contender):
    def __init__(self, classifies: bool, n_jobs: int) -> None:
        import lightgbm

        kind = lightgbm.LGBMClassifier if classifies else lightgbm.LGBMRegressor
        self.model = kind(n_jobs=n_jobs, verbose=-1)

    def prepare(self, frame: pd.DataFrame) -> pd.DataFrame:
        return _with_numeric_dates(frame).astype(dict.fromkeys(_texts(frame), "category"))


CONTENDERS = {"fastnets": Fastnets, "catboost": CatBoost, "lightgbm": LightGBM}
