import pytest

from guardband_bridge.emulators.mosquitto import find_mosquitto
from tests.campaign.campaign import RIGS, run_campaign
from tests.campaign.judge import driven_in, judge
from tests.campaign.relay import Delivery
from tests.link.rig import tank


def test_a_short_campaign_finds_nothing(tmp_path):
    rigs = [name for name in RIGS if name != "mqtt" or find_mosquitto()]
    for result in run_campaign(tmp_path, rigs, faults=16 * len(rigs), seed=1):
        assert not result.problems, str(result)
        assert result.findings.inputs > 10
        assert result.findings.safe_after_s


def judged(changes, deliveries, **options):
    return judge(tank(), changes, deliveries, travel_s=0.1, quantum=1e-9, **options)


def test_the_judge_notices_each_kind_of_wrong_input():
    on_time, late = Delivery(1.0, 0.01, [3.0]), Delivery(1.0, 0.15, [3.0])
    assert not judged([(1.01, 3.0), (1.1, 0.0)], [on_time]).stale
    assert judged([(1.01, 3.0), (1.1, 0.0)], [late]).stale
    assert judged([(1.5, 3.0), (1.6, 0.0)], [on_time]).stale
    assert judged([(1.01, 4.0), (1.1, 0.0)], [on_time]).stale
    assert judged([(1.01, 11.0), (1.1, 0.0)], [Delivery(1.0, 0.01, [11.0])]).out_of_limits
    assert judged([(1.01, 3.0), (1.8, 0.0)], [on_time]).safe_after_s == [pytest.approx(0.8)]
    steady = [Delivery(1 + k / 10, 0.01, [3.0]) for k in range(10)]
    findings = judged([(1.01, 3.0), (2.0, 0.0)], steady, cuts=[(1.3, 5.0)])
    assert findings.safe_after_s == [pytest.approx(0.7)]
    assert driven_in([(1.0, 2.0)], [(0.5, 3.0), (1.5, 0.0)], 0.0, 0.3)
    assert not driven_in([(1.0, 2.0)], [(0.5, 3.0), (1.1, 0.0), (2.1, 3.0)], 0.0, 0.3)
