"""The distributions of Hagen et al. Each function draws the pair (x, y), of n rows each."""

import numpy as np

_LIGHT = 29.9792458  # cm/ns
_DEPTH = 20  # cm
_INDEX = 1.4


def gvm(n, rng):
    return rng.normal(1, 1, (n, 3)), rng.normal(0, 1, (n, 3))


def gvs(n, rng):
    return rng.normal(0, 1, (n, 3)), rng.normal(0, 0.5, (n, 3))


def dvu(n, rng):
    return rng.random((n, 1)).repeat(3, 1), rng.random((n, 3))


def skew(n, rng):
    return rng.exponential(1, (n, 3)), rng.exponential(1 / 2, (n, 3))


def mm(n, rng):
    return tuple(np.vstack([rng.normal(mean, 1, (n // 2, 3)), rng.uniform(-3, 3, (n - n // 2, 3))]) for mean in (1, 0))


def _photons(n, degrees, rng):
    """x, y, the time of flight, and the depth. Each photon has its own depth, so that rows are independent."""
    depth, azimuth = rng.uniform(0, _DEPTH, n), rng.uniform(0, 2 * np.pi, n)
    radius = depth * np.cos(np.radians(degrees))
    return radius * np.cos(azimuth), radius * np.sin(azimuth), np.hypot(radius, depth) / _LIGHT, depth


def cone(n, rng):
    """Against a second cone with each column shuffled: the same marginals, and no structure."""

    def one():
        x, y, flight, depth = _photons(n, 15, rng)
        return np.column_stack([x, y, flight + _INDEX * np.cos(np.radians(15)) * (_DEPTH - depth) / _LIGHT])

    pair = np.stack([one(), rng.permuted(one(), axis=0)])
    return tuple((pair - pair.min((0, 1))) / np.ptp(pair, axis=(0, 1)))


def cone_with_background(n, rng):
    """15° against 20°, where each row is background with a chance of one half."""

    def one(degrees):
        (x, y), depth = rng.uniform(-100, 100, (2, n)), rng.uniform(0, _DEPTH, n)
        reach, azimuth = _DEPTH * np.cos(rng.uniform(0, np.pi / 2, n)), rng.uniform(0, 2 * np.pi, n)
        path = np.linalg.norm([x - reach * np.cos(azimuth), y - reach * np.sin(azimuth), _DEPTH - depth], axis=0)
        return np.where(rng.random(n) < 0.5, [x, y, path / _LIGHT], _photons(n, degrees, rng)[:3]).T

    return one(15), one(20)


def hypersphere(n, rng, width):
    """Half of each sample is on a sphere of radius 50, or 45; the rest fills the cube around it."""

    def one(radius):
        points = rng.normal(size=(n // 2, width))
        surface = radius * points / np.linalg.norm(points, axis=1, keepdims=True)
        return np.vstack([surface, rng.uniform(-100, 100, (n - n // 2, width))])

    return one(50), one(45)


def small_shift(n, rng, width):
    """Ours, not the poster's: a quarter of a standard deviation in every column."""
    return rng.normal(0, 1, (n, width)), rng.normal(0.25, 1, (n, width))
