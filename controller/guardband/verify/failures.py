"""What a check that fails adds to its result: which plants failed, and the worst run's log."""

from dataclasses import replace

import numpy as np

from guardband.errors import InputError
from guardband.verify.causes import causes
from guardband.verify.experiment import Experiment
from guardband.verify.result import Finding, Result
from guardband.verify.tally import Runs, Tally
from guardband.verify.worst_run import write_run
from guardband_sim.population import Drawn


def explained(result: Result, experiment: Experiment, tally: Tally) -> Result:
    if not tally.runs or result.verdict == "holds":
        return result
    samples, error = tally.samples, 1 - result.confidence
    drawn = {
        name: Drawn(np.concatenate([each.drawn[name].values for each in samples]), first.relative)
        for name, first in samples[0].drawn.items()
    }

    def with_causes(column: int, found: Finding) -> Finding:
        if found.verdict != "violated" or found.worst_at_s is None:
            return found
        step = round(found.worst_at_s * experiment.scenario.rate_hz) - 1
        bits = [np.unpackbits(each.outside[step, column])[: each.runs.count] for each in samples]
        return replace(found, causes=causes(drawn, np.concatenate(bits) > 0, error))

    result = replace(result, limits=[with_causes(*each) for each in enumerate(result.limits)])
    if result.stopped == "unsettled":
        unsettled = np.concatenate([each.unsettled for each in samples])
        result = replace(result, unsettled_causes=causes(drawn, unsettled, error))
    path, worst = experiment.options.log, _worst_run(result, tally)
    if path is None or worst is None or result.stopped == "interrupted":
        return result
    try:
        return replace(result, worst_run=str(write_run(path, experiment, *worst)))
    except (InputError, KeyboardInterrupt) as problem:
        note = f"The worst run could not be written: {str(problem) or 'interrupted'}"
        return replace(result, notes=[*result.notes, note])


def _worst_run(result: Result, tally: Tally) -> tuple[Runs, int] | None:
    """The furthest past the limit that is most over its risk, or else one that did not settle."""
    over = [
        (found.worst_step.estimate / found.risk, column)
        for column, found in enumerate(result.limits)
        if found.verdict == "violated" and found.worst_step
    ]
    if over:
        worst = tally.worst[max(over)[1]]
        return worst.runs, worst.index
    unsettled = (each for each in tally.samples if each.unsettled.any())
    sample = next(unsettled, None) if result.stopped == "unsettled" else None
    return (sample.runs, int(sample.unsettled.argmax())) if sample else None
