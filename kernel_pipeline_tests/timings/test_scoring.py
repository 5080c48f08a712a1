import numpy as np
import pytest

from kernel_pipeline.common.devices import Catalog
from kernel_pipeline.common.settings import Settings
from kernel_pipeline.timings.figures import has_figure, is_partial, is_rough
from kernel_pipeline.timings.merge import merge
from kernel_pipeline.timings.scoring import NO_PICK, UNKNOWN, kernel_positions, score_picks
from kernel_pipeline_tests.support import KERNELS, normalize

BEST, SLOW, FAILED, ABSENT = KERNELS[:4]
TABLE = f"""kernel,m,n,k,latency_ms,is_valid
{BEST},64,64,64,1,True
{SLOW},64,64,64,2,True
{FAILED},64,64,64,0,False
{ABSENT},128,64,64,1,True
{FAILED},128,64,64,3,True
"""


def training_set(tmp_path, absent):
    ((key, table),) = normalize(tmp_path, TABLE, absent=absent).by_key()
    return merge(key, Catalog.load(Settings()).named("mi300x"), [table])


@pytest.mark.parametrize(
    ("absent", "assume_cut", "expected"),
    [
        ("untried", True, np.nan),
        ("slow", True, 1 / (2 * 1.15)),
        ("slow", False, np.nan),
        ("unsupported", False, 0),
    ],
)
def test_each_kind_of_pick_has_its_efficiency(tmp_path, absent, assume_cut, expected):
    data = training_set(tmp_path, absent)
    problem = np.flatnonzero(data.problems["m"] == 64)
    kernels = kernel_positions(data, [BEST, SLOW, FAILED, ABSENT, "", None, KERNELS[9]])
    assert list(kernels[-3:]) == [NO_PICK, UNKNOWN, UNKNOWN]
    scores = score_picks(data, problem, kernels, assume_cut=assume_cut)
    np.testing.assert_allclose(scores.efficiency, [1, 0.5, 0, expected, 0, np.nan, np.nan])
    np.testing.assert_allclose(scores.recorded_ms[:4], [1, 2, np.inf, np.nan])
    assert np.isnan(score_picks(data, np.array([UNKNOWN]), kernels[:4]).efficiency).all()


def test_the_limits_of_a_figure():
    assert [has_figure(9), has_figure(10), is_rough(29), is_rough(30)] == [False, True, True, False]
    assert [is_partial(missing, 1000) for missing in (0, 10, 11)] == [False, False, True]
