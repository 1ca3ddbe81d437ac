import json
import signal
import subprocess

import numpy as np
import pytest

from guardband.build import load_policy
from guardband.errors import InputError
from guardband.policy.learning.files import read_counts, read_problem
from tests.policy.problems import CASES, EXPECTED, case
from tests.support import GUARDBAND, guardband

TINY = CASES / "tiny-3x2.json"


def edited(tmp_path, **changes):
    path = tmp_path / "problem.json"
    path.write_text(json.dumps(json.loads(TINY.read_text()) | changes))
    return path


def test_the_answer_the_policy_file_and_the_page(tmp_path):
    problem = edited(tmp_path, name="<script>alert(1)</script>")
    result = guardband("learn", problem, "--json", "-o", tmp_path / "policy.json")
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["status"], answer["policy"]) == (0, "optimal", [1, 1, 0])
    assert answer["value"] == answer["upper_bound"] == pytest.approx(EXPECTED["tiny-3x2"]["value"])
    assert answer["probabilities"][0].keys() == {"lower", "upper"}
    assert load_policy(tmp_path / "policy.json").policy == [1, 1, 0]
    assert "<script>alert" not in (tmp_path / "policy.html").read_text()


def test_an_infeasible_problem_exits_1_and_writes_nothing(tmp_path):
    result = guardband("learn", CASES / "infeasible-4x3.json", "-o", tmp_path / "policy.json")
    assert result.returncode == 1
    assert "best probability reachable 0.89" in result.stdout
    assert not list(tmp_path.iterdir())


def test_no_other_file_is_overwritten(tmp_path):
    problem = edited(tmp_path)
    before = problem.read_text()
    result = guardband("learn", problem, "-o", problem)
    assert (result.returncode, problem.read_text()) == (2, before)


def test_ctrl_c_keeps_the_best_so_far():
    command = [*GUARDBAND, "learn", CASES / "tcl-40x5.json", "--json", "--time-limit", "280"]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        next(line for line in process.stderr if "gap" in line)
        process.send_signal(signal.SIGINT)
        answer = json.loads(process.stdout.read())
    assert (process.returncode, answer["status"]) == (0, "feasible")
    assert answer["probabilities"][0]["lower"] >= 0.95
    assert answer["upper_bound"] > EXPECTED["tcl-40x5"]["value"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"allowed_action": []}, 'did you mean "allowed_actions"'),
        ({"transition": [[[float("nan")] * 3] * 2] * 3}, "finite"),
        ({"state_names": ["a", "a", "b"]}, "3 different names"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, changes, words):
    with pytest.raises(InputError, match=words):
        read_problem(edited(tmp_path, **changes))


def test_transitions_by_name_from_a_spreadsheet(tmp_path):
    problem = edited(tmp_path, transition=None, state_names=list("abc"))
    counts = (case("tiny-3x2").transition * 2000).round()
    rows = [f"{'abc'[s]};{a};{'abc'[n]};{count:g}" for (s, a, n), count in np.ndenumerate(counts)]
    data = tmp_path / "seen.csv"
    data.write_text("\r\n".join(["State;Action;Next state;Count", *rows]), "utf-8-sig")
    assert (read_counts(data, read_problem(problem)) == counts).all()
    assert json.loads(guardband("learn", problem, "--data", data, "--json").stdout)["policy"] == [
        1,
        1,
        0,
    ]
    for row, words in (("d,0,a", r'line 3.*unknown name "d"'), ("a,2,a", "line 3.*0 to 1, got 2")):
        data.write_text(f"state,action,next_state\na,0,a\n{row}\n")
        with pytest.raises(InputError, match=words):
            read_counts(data, read_problem(problem))


def test_transitions_from_a_log(tmp_path):
    guardband("demo", "thermostat", "--fast", "--duration", 36060, "--log", tmp_path / "run.mcap")
    signals = {"edges": [22, 23], "commands": [0, 2.8], "step_s": 900}
    counts = read_counts(tmp_path / "run.mcap", read_problem(edited(tmp_path, signals=signals)))
    assert 35 <= counts.sum() <= 40
    assert counts[0, 1].sum() == counts[2, 0].sum() == 0  # it cools when hot, and never when cold
