"""The kinds of predictor that a model file may hold. A new one is one file and one row."""

from .base import Predictor
from .baselines import FixedFirst, FixedRanking, NearestFirst
from .ensemble import Ensemble
from .transferred import Transferred

PREDICTORS: dict[str, type[Predictor]] = {
    "model": Ensemble,
    "transferred": Transferred,
    "fixed": FixedRanking,
    "fixed_first": FixedFirst,
    "nearest_first": NearestFirst,
}
