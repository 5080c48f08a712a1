"""The kinds of predictor that a model file may hold. A new one is one file and one row."""

from .base import Predictor
from .ensemble import Ensemble
from .fixed import FixedRanking

PREDICTORS: dict[str, type[Predictor]] = {"model": Ensemble, "fixed": FixedRanking}
