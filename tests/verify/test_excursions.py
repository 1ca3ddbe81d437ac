import numpy as np
import pytest

from guardband.replay.summary import summarise
from guardband.report.run_words import conclusion
from guardband.runlog.reader import open_log
from guardband.scenario.limits import scenario_limits
from guardband.verify.excursions import Excursions
from tests.plant_sim.scenarios import example, scalar
from tests.runlog.making import make_log


@pytest.mark.parametrize(
    ("margins", "driven", "expected"),
    [
        ([1, -9, 1, 1], [1, 1, 1, 1], None),
        ([1, -11, 1, 1], [1, 1, 1, 1], 11),
        ([-50, -55, -20, -5], [1, 1, 1, 1], None),
        ([-50, -61, -20, -5], [1, 1, 1, 1], 61),
        ([np.nan, -15, 1, -15], [1, 1, 1, 1], 15),
        ([1, -50, -50, 1], [1, 0, 1, 1], None),
        ([1, 1, 1, 1, -50, -20], [1] * 6, None),
    ],
    ids=["chance", "gross", "starts-outside", "gets-worse", "returns", "taken-over", "tightened"],
)
@pytest.mark.parametrize("pieces", [1, 4])
def test_an_excursion_is_gross_at_ten_sigma(margins, driven, expected, pieces):
    limit = {"terms": {"x": 1}, "max": 60, "risk": 0.1, "schedule": [{"at_s": 0.4, "max": 9}]}
    scenario = scalar(noise=1.0, cost={"Q": 1, "R": 1}, constraint=[limit])
    excursions = Excursions(scenario, limits := scenario_limits(scenario))
    for ticks in np.array_split(np.arange(len(margins)), pieces):
        excursions.add(limits, ticks, np.array(margins)[ticks, None], np.array(driven, bool)[ticks])
    assert excursions.gross() == [expected]


def test_a_report_calls_a_short_run_that_diverges_violated(tmp_path):
    scenario = example("converter", control__law="lqr", simulation__bias={"current": 15})
    summary = summarise(open_log(make_log(tmp_path / "run.mcap", 30, scenario)))
    verdict, _, grounds = conclusion(summary, summary.limits.results())
    assert (verdict, "too far for chance" in grounds) == ("violated", True)
