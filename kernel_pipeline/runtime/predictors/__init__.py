"""The kinds of predictor that a model file may hold, by their stored names."""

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
