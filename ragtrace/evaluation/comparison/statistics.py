"""Paired tests and intervals that treat a cluster of samples as one piece of evidence."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # loads `stats` on first use, which spares the collector a second at its start
from numpy.typing import NDArray

ALPHA = 0.05
# A spreadsheet rounds the last digits, all in one direction, which a test would find significant.
TOLERANCE = 1e-9
_RESAMPLES = 9999

# Up to here, trying every pattern of signs takes fewer steps than resampling.
_MOST_CLUSTERS_ENUMERATED = 13
_FEW_CLUSTERS = 50
_VALUES_PER_BATCH = 2_000_000

_Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Pairs:
    """One metric's values on the samples that have it on both sides. Samples of a cluster share a number."""

    a: _Floats
    b: _Floats
    clusters: NDArray[np.intp]

    @classmethod
    def of(cls, a: Sequence[float], b: Sequence[float], clusters: Sequence[int]) -> "Pairs":
        return cls(np.array(a, float), np.array(b, float), np.unique(np.array(clusters, int), return_inverse=True)[1])

    def unclustered(self) -> "Pairs":
        return Pairs(self.a, self.b, np.arange(len(self.a)))

    @cached_property
    def differences(self) -> _Floats:
        return np.where(np.isclose(self.a, self.b, rtol=TOLERANCE, atol=0), 0.0, self.b - self.a)

    @cached_property
    def totals(self) -> _Floats:
        return np.bincount(self.clusters, weights=self.differences).astype(float)

    @property
    def binary(self) -> bool:
        return bool(np.isin([self.a, self.b], (0, 1)).all())

    @property
    def clustered(self) -> bool:
        return len(self.totals) < len(self.a)

    @property
    def changed_clusters(self) -> int:
        return int(np.count_nonzero(self.totals))


def paired_p(pairs: Pairs, seed: int) -> float:
    """Two-sided. If the systems are equal, each cluster's total difference is as likely to have the other sign.

    With 0/1 values and one sample a cluster, this is McNemar's exact test.
    """
    totals = pairs.totals[pairs.totals != 0]
    if len(totals) < 2:
        return 1.0
    if np.ptp(np.abs(totals)) == 0:
        return float(scipy.stats.binomtest(int((totals > 0).sum()), len(totals)).pvalue)
    if len(totals) <= _MOST_CLUSTERS_ENUMERATED:
        exact = scipy.stats.permutation_test(
            (totals,), np.sum, permutation_type="samples", vectorized=True, n_resamples=np.inf
        )
        return float(exact.pvalue)
    rng = np.random.default_rng(seed)
    # permutation_test would sort a random array for every sign; drawing the signs is many times faster.
    drawn = scipy.stats.monte_carlo_test(
        totals,
        lambda size: totals * (rng.integers(2, size=size, dtype=np.int8) * 2 - 1),
        lambda signed, axis: np.abs(signed.sum(axis)),
        vectorized=True,
        n_resamples=_RESAMPLES,
        batch=_batch(len(totals)),
        alternative="greater",
    )
    return float(drawn.pvalue)


def too_few(clusters: int, metrics: int) -> bool:
    """Whether a metric would miss significance even if all of these clusters moved the same way."""
    return math.ldexp(2, -clusters) * metrics > ALPHA


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Holm's step-down adjustment. SciPy corrects only the false discovery rate, which is a weaker promise."""
    adjusted, floor = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        adjusted[name] = floor = max(floor, min(1.0, p_values[name] * (len(p_values) - rank)))
    return adjusted


def bootstrap_interval(pairs: Pairs, seed: int, relative: bool = False) -> tuple[float, float] | tuple[None, None]:
    """The 95% percentile interval of the mean difference, resampling whole clusters. One cluster gives none.

    If `relative`, it is of the difference as a share of a's mean. A resample in which that is 0 shows no change.
    """
    count = len(pairs.totals)
    if count < 2:
        return None, None
    if not pairs.changed_clusters:
        return 0.0, 0.0
    sizes = np.bincount(pairs.clusters, weights=pairs.a if relative else None)
    interval = scipy.stats.bootstrap(
        (pairs.totals, sizes),
        lambda totals, sizes, axis: totals.sum(axis) / np.where((size := sizes.sum(axis)) == 0, np.inf, size),
        paired=True,
        vectorized=True,
        method="percentile",
        confidence_level=_confidence_level(count),
        n_resamples=_RESAMPLES,
        batch=_batch(count),
        rng=np.random.default_rng(seed),
    ).confidence_interval
    return float(interval.low), float(interval.high)


def _confidence_level(clusters: int) -> float:
    """Percentiles of few clusters are too close together, so they are moved out as far as Student's t would."""
    if clusters >= _FEW_CLUSTERS:
        return 1 - ALPHA
    reach = math.sqrt(clusters / (clusters - 1)) * scipy.stats.t.isf(ALPHA / 2, clusters - 1)
    return 1 - 2 * max(float(scipy.stats.norm.sf(reach)), 1 / _RESAMPLES)


def _batch(clusters: int) -> int:
    return max(1, _VALUES_PER_BATCH // clusters)
