"""Clocks, gaps and spikes as loggers leave them, and data that show too little."""

import numpy as np
import pytest

from guardband.errors import InputError
from guardband.identify import findings
from tests.identify.fits import fit, written
from tests.identify.plants import CASES, lags, respond, single

PLANT = single([2], lags(20), 4, rows=800)


def assert_right(found, tolerance=0.03, seconds=1.0):
    response = found.outputs[0].response
    assert response.gain[0] == pytest.approx(2, rel=tolerance)
    assert response.time_constants_s[0] == pytest.approx(20 * seconds, rel=2 * tolerance)
    assert response.delays_s[0] == pytest.approx(4 * seconds, abs=seconds)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("jitter", [0.02, 0.2, 0.45])
def test_a_jittered_clock(rng, jitter):
    t, u, y = PLANT.record()
    found = fit(t + rng.uniform(-jitter, jitter, len(t)), u, y)
    assert_right(found)
    assert found.grid.period_s == pytest.approx(1, rel=0.05)


def test_a_logger_that_writes_at_random_times(rng):
    t, u, y = single([2], lags(200), 40, rows=8000, hold=250).record()
    kept = (rng.random(len(t)) < 0.1) | (np.diff(u[:, 0], prepend=9) != 0)
    assert_right(fit(t[kept] / 10 + rng.uniform(0, 0.02, kept.sum()), u[kept], y[kept]))


def test_a_change_of_rate_half_way():
    t, u, y = single([2], lags(80), 16, rows=3200, hold=120).record()
    kept = np.r_[0:1680:4, 1680:3200:5]
    assert_right(fit(t[kept] / 4, u[kept], y[kept]))


def test_whole_second_stamps_on_faster_rows():
    t, u, y = PLANT.record()
    found = fit(np.floor((t + 3) / 10), u, y)
    assert_right(found, seconds=0.1)
    assert written(found).rate_hz == 10


def test_lost_rows_and_cells(rng):
    t, u, y = PLANT.record()
    y[rng.random(len(t)) < 0.1] = u[rng.random(len(t)) < 0.03] = np.nan
    kept = rng.random(len(t)) > 0.1
    assert_right(fit(t[kept], u[kept], y[kept]))


def test_a_sensor_slower_than_the_log():
    t, u, y = PLANT.record()
    y[t % 5 > 0] = np.nan
    found = fit(t, u, y)
    assert_right(found)
    assert found.model.sensor_variance[0] ** 0.5 == pytest.approx(0.03, rel=0.2)


def test_two_runs_a_month_apart():
    (t, u, y), (_, later_u, later_y) = PLANT.record(0), PLANT.record(1)
    assert_right(fit(np.r_[t, t + 3e6], np.r_[u, later_u], np.r_[y, later_y]))


def test_spikes_are_left_out_and_said_to_be():
    t, u, y = PLANT.record()
    y[[0, 100, 400, 401]] = [[85], [-127], [0], [0]]
    found = fit(t, u, y)
    assert_right(found)
    assert "left out 4 isolated spike" in " ".join(findings.notes(found))


def test_an_input_logged_a_row_late():
    t, u, y = single([2], lags(4), rows=600, hold=6).record()
    found = fit(t[1:], u[:-1], y[1:])
    assert found.fit_rms[0] < 0.035
    assert "one row earlier" in " ".join(findings.notes(found))


@pytest.mark.parametrize(
    ("seconds", "per_input", "per_output"), [(1e-4, 1e6, 1e-7), (900, 1e-5, 1e8)]
)
def test_units_change_nothing_but_the_numbers(seconds, per_input, per_output):
    t, u, y = CASES["two lags"].record()
    found = fit(t * seconds, (u + 1e3) * per_input, (y + 1e4) * per_output)
    assert found.gain[0, 0] == pytest.approx(2 * per_output / per_input, rel=0.01)
    assert found.outputs[0].response.time_constants_s / seconds == pytest.approx([30, 8], rel=0.05)


def test_a_step_at_the_first_row_is_from_zero_unless_told():
    t, u, y = CASES["step at the first row"].record()
    assumed, told = fit(t, u + 3, y), fit(t, u + 3, y, before={"u0": 3})
    assert (assumed.gain[0, 0], told.gain[0, 0]) == pytest.approx((0.5, 2), rel=0.01)
    assert "stepped there from 0" in " ".join(findings.notes(assumed))


def test_a_stated_order_is_kept():
    assert fit(*PLANT.record(), order=3).outputs[0].response.order == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda u, y, noise: (0 * u, y), 'the input "u0" stays at 0'),
        (lambda u, y, noise: (u, 0 * y + 7), 'the output "y0" stays at 7'),
        (lambda u, y, noise: (np.c_[u, 3 - 2 * u], y), '"u0" and "u1" move together'),
        (lambda u, y, noise: (u, noise), "no input has an effect"),
        (lambda u, y, noise: (0 * u + 50, noise), "no input has an effect"),
        (lambda u, y, noise: (u, noise.cumsum(0)), "no input has an effect"),
    ],
)
def test_too_little_excitation_is_refused(rng, change, message):
    t, u, y = PLANT.record()
    with pytest.raises(InputError, match=f"excite the plant too little.*{message}"):
        fit(t, *change(u, y, rng.standard_normal(y.shape)))


def test_too_few_rows_are_refused():
    with pytest.raises(InputError, match="at least 20 rows"):
        fit(*(part[:19] for part in PLANT.record()))


def warnings_of(*recording):
    return " ".join(findings.warnings(fit(*recording)))


def test_weak_data_bring_a_warning(rng):
    t, u, y = single([2], lags(300), step_at=10, rows=400, noise=0.003).record()
    assert "the gain is extrapolated" in warnings_of(t, u, y)
    assert "too little to fix the gain" in warnings_of(
        *single([2], lags(20), noise=2.5, rows=700).record()
    )
    sine = np.sin(t / 8)
    y = respond([2], lags(20), 0, sine) + 0.01 * rng.standard_normal(len(t))
    assert "one sine wave" in warnings_of(t, sine[:, None], y[:, None])


def test_feedback_with_a_fixed_set_point_is_not_taken_for_a_test():
    t, u, y = single([2], lags(20), 3, feedback=(1, 0), drift=(0.3, 0.98), step_at=9999).record()
    try:
        said = warnings_of(t, u, y)
    except InputError as error:
        said = str(error)
    assert "excite the plant too little" in said


def test_an_output_that_no_input_moves_is_kept_with_a_warning(rng):
    t, u, y = PLANT.record()
    found = fit(t, u, np.c_[y, rng.standard_normal(len(t))])
    assert found.gain[:, 0] == pytest.approx([2, 0], abs=0.02)
    assert "y1: no input has an effect" in " ".join(findings.warnings(found))
    assert list(written(found).setpoint) == ["y0"]


def test_a_curved_plant_fails_the_residual_checks():
    t, u, y = single([2], lags(6), rows=800, noise=0.003, hold=10).record()
    assert "not " in warnings_of(t, u, 20 + (y - 20) ** 2)
