"""Process and sensor noise that would leave the residual that one output's fit left.

The spectrum is linear in the noises' sizes, so the prediction-error criterion is minimised in
its frequency-domain form (Whittle's likelihood), by reweighted non-negative least squares.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, expm, solve_discrete_are
from scipy.optimize import nnls
from scipy.signal.windows import tukey

from guardband.identify.lags import run_states
from guardband.model import Array
from guardband.model.linear import power_and_sum

_BANDS = 300
_DRIFTS_TRIED = 12
# Two standard errors of a fit with some eight parameters, in sensor variances per reading.
_FIT_ERROR = 32


@dataclass(frozen=True)
class Noise:
    """x' = A x + w and y = C x + v, where w has the diagonal `intensity`, per second.

    A is the plant's, followed by a state for each of `drifts`, which add to its output.
    """

    A: Array
    C: Array
    intensity: Array
    sensor_variance: float
    drifts: tuple[str, ...] = ()

    def with_drift(self, name: str, intensity: float, lag_s: float) -> "Noise":
        return Noise(
            block_diag(self.A, -1 / lag_s),
            np.r_[self.C, 1],
            np.r_[self.intensity, intensity],
            self.sensor_variance,
            (*self.drifts, name),
        )


def step_covariance(A: Array, intensity: Array, period_s: float) -> Array:
    """What white noise of this intensity adds to the state's covariance in one period."""
    pieces = 2 ** int(np.clip(np.log2(1 + np.abs(A).sum() * period_s) + 1, 0, 60))
    size = len(A)
    joined = expm(np.block([[-A, intensity], [0 * A, A.T]]) * period_s / pieces)
    transition = joined[size:, size:].T
    covariance = power_and_sum(transition, transition @ joined[:size, size:], pieces)[1]
    return (covariance + covariance.T) / 2


def fit_noise(
    A: Array, residual: Array, spacing_s: float, least_variance: float
) -> tuple[Noise, Array]:
    """The noise, and the prediction errors of its Kalman filter.

    A's first state is the output, and `residual` has one value every `spacing_s`.
    """
    noise = _likeliest(A, residual, spacing_s, least_variance)
    errors, expected = _innovations(noise, residual, spacing_s)
    # Whatever the noise model misses must still widen the margins.
    widen = max(1.0, float(np.mean(errors**2)) / expected)
    return replace(
        noise, intensity=widen * noise.intensity, sensor_variance=widen * noise.sensor_variance
    ), errors


def _likeliest(A: Array, residual: Array, spacing_s: float, least_variance: float) -> Noise:
    scale = residual.var() + least_variance
    bands = _Bands(residual / np.sqrt(scale))
    plant = bands.spectra(A, spacing_s)
    sizes, loss = bands.best_mix(np.r_[plant, [bands.white]])
    loss -= 3 * np.log(len(residual))  # the evidence that one more state must bring
    drift = None
    for lag_s in spacing_s * np.geomspace(1, len(residual), _DRIFTS_TRIED):
        own = bands.spectra(np.array([[-1 / lag_s]]), spacing_s)
        mix, rival = bands.best_mix(np.r_[plant, own, [bands.white]])
        if rival < loss:
            sizes, loss, drift = mix, rival, lag_s
    sensor = max(scale * sizes[-1], least_variance, 1e-3 * scale * bands.power.min())
    intensity = scale * sizes[:-1]
    # No record can show a disturbance smaller than its own fit's error, so that much is assumed.
    unseen = sensor * min(_FIT_ERROR / len(residual), 0.25)
    last = np.diag(np.eye(len(A))[-1])
    built_up = step_covariance(A, last, spacing_s * len(residual))[0, 0]
    intensity[len(A) - 1] = max(intensity[len(A) - 1], unseen / built_up)
    noise = Noise(A, np.eye(len(A))[0], intensity[: len(A)], sensor)
    return noise if drift is None else noise.with_drift("drift", intensity[-1], drift)


def _innovations(noise: Noise, residual: Array, spacing_s: float) -> tuple[Array, float]:
    """The Kalman filter's prediction errors, and the variance that it expects of them."""
    A, C = expm(noise.A * spacing_s), noise.C
    W = step_covariance(noise.A, np.diag(noise.intensity), spacing_s) / noise.sensor_variance
    P = solve_discrete_are(A.T, C[:, None], W, np.eye(1))
    gain = A @ P @ C / (C @ P @ C + 1)
    # An integrator's error has no mean to return to, so its filter starts from the first reading.
    centred = residual - residual[0] * (not noise.A.any(axis=1).all())
    predicted = C @ run_states(A - np.outer(gain, C), np.outer(gain, centred))
    return centred - predicted, float(noise.sensor_variance * (C @ P @ C + 1))


class _Bands:
    """A residual's periodogram, averaged over bands that widen with frequency."""

    def __init__(self, residual: Array) -> None:
        # Flattening the spectrum first keeps a strong drift from leaking into every band.
        flatten = float(np.clip(residual[1:] @ residual[:-1] / len(residual), 0, 1))
        flat = residual[1:] - flatten * residual[:-1]
        window = tukey(len(flat), 0.1)
        power = abs(np.fft.rfft(window * flat)[1:]) ** 2 / (window @ window)
        edges: NDArray[np.intp] = np.unique(
            np.geomspace(1, len(power) + 1, _BANDS).round().astype(int)
        )
        self.counts = np.diff(edges)
        self.power = np.add.reduceat(power, edges[:-1] - 1) / self.counts + 1e-12
        self._z = np.exp(2j * np.pi * (edges[:-1] + edges[1:] - 1) / 2 / len(flat))
        self.white = abs(1 - flatten / self._z) ** 2

    def spectra(self, A: Array, spacing_s: float) -> Array:
        """[state, band]: the first state's spectrum under unit noise on each state."""
        identity = np.eye(len(A))
        seen = np.linalg.inv(self._z[:, None, None] * identity - expm(A * spacing_s))[:, 0]
        steps = [step_covariance(A, np.diag(row), spacing_s) for row in identity]
        return np.array([((seen @ W) * seen.conj()).sum(1).real * self.white for W in steps])

    def best_mix(self, spectra: Array) -> tuple[Array, float]:
        """The likeliest sizes of these spectra, and twice the negative log-likelihood."""
        model, sizes = np.full(len(self.power), self.power.mean()), np.zeros(len(spectra))
        for step in range(12):
            weight = np.sqrt(self.counts) / model
            norms = np.linalg.norm(spectra * weight, axis=1)
            columns = (spectra * weight).T / norms
            found = nnls(columns, self.power * weight, maxiter=1000)[0] / norms
            sizes = sizes + (found - sizes) * (0.7 if step else 1)
            model = sizes @ spectra + 1e-300
        return sizes, float(2 * self.counts @ (np.log(model) + self.power / model))
