"""Every constant that shapes a command. A log keeps the values that its run had.

σ is a standard deviation, and τ the closed loop's response time. Spans of data are counted in
readings, because it is their number that decides what they can show.
"""

import msgspec


class Tuning(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One setting serves every plant. Scenarios cannot change it."""

    # ---- Parameters
    # A model with more terms than this has one factor for each row and input instead.
    most_terms: int = 60
    # Of `model.uncertainty`: that of a row such as "position' = speed", when both are measured.
    # It is seldom wrong, but only the units could tell it from "level' = flow / area".
    kinematic_share: float = 0.2
    # In τ: how long θ's covariance takes to drift back to its prior, so that it never closes.
    drift_time: float = 1e6
    # A regressor teaches nothing while it stays within the first of these, in its own σ at rest,
    # and its term's effect within the second, in σ of the noise.
    backlash: tuple[float, float] = (3.5, 10.0)
    # At rest, none does until some term's effect moves by this share of the largest one's mean.
    least_move: float = 0.1
    # Times the total variance of θ: the share of its effect that a tangent misses in equations.
    second_order: float = 0.5
    # The least and the most that a term may be of what was stated. It never changes sign.
    weakest: float = 0.2
    strongest: float = 5.0

    # ---- The filter and its change detector
    # In readings: the spans over which the innovations are averaged. The first must be 1.
    windows: tuple[int, ...] = (1, 5, 25, 125)
    # In σ: an average beyond this is not noise. One in 26 million is.
    gate: float = 5.5
    # In readings: a surprise this soon after a jump shows that the plant itself has changed.
    relapse: int = 10
    # Each such surprise multiplies the variance of the noise by this, until they stop.
    relapse_noise: float = 4.0
    # In σ: a trend in the longest window that is not yet an alarm, but lets the loads move.
    creep: float = 3.9
    # After a change: the σ of each state's rate, over the change that the alarm shows; that of
    # each parameter, over what it was; and the state's variance, over what the change explains.
    change_size: float = 2.0
    recurrence: float = 0.5
    onset_doubt: float = 1.0
    # In windows: how long the width of each average is remembered.
    noise_memory: float = 200.0
    # Variances over the stated ones: up to the first is chance, and from the second all is real.
    noise_dead_band: tuple[float, float] = (1.25, 1.5)
    # Variances over the steady ones: of a state that no reading has shown yet, and the most that
    # floating point lets the filter carry.
    vague: float = 1e3
    vaguest: float = 1e8
    # Of the steady variances: a filter that is this near them has settled.
    near_steady: float = 0.01
    # How often a reading that is an equation is linearised again, as in the iterated EKF.
    sensor_passes: int = 3
    # In ticks: a later reading is taken as being this late, which bounds the time of a step.
    most_late: int = 200
    # A larger reading counts as missing. Products of a few such numbers still fit in a double.
    largest_number: float = 1e30

    # ---- The margins
    # e takes a correction whole if its variance is at most this many times that of the noise.
    noise_like_correction: float = 2.0
    # In σ: e is no longer noise if it carries a limit or an input this far.
    noise_like_excursion: float = 4.5
    # The share of θ's variance that may be learned while an inverse response plays out.
    learned_at_once: float = 0.5
    # In σ of the stated noise: an estimate this far outside a limit is not there by chance.
    plainly_outside: float = 3.0
    # In bursts of violations: a surplus that is put down to chance, and the most that counts.
    forgiven_surplus: float = 2.0
    most_surplus: float = 50.0
    # In σ of back-off, for each further burst.
    surplus_gain: float = 0.1
    # Violations are counted only where the estimate shows this share of a limit's spread.
    least_visible: float = 0.2
    # In readings: a noisy sensor that repeats itself for so long is quantised. The allowance for
    # that comes in over the second span, and goes over the third.
    quantised_after: tuple[int, int, int] = (15, 200, 10_000)

    # ---- The plan
    # In time constants of the loop's slowest mode; this many times more if an input is limited.
    horizon: float = 5.0
    limited_horizon: int = 3
    # In ticks.
    horizon_range: tuple[int, int] = (10, 100_000)
    # Each span between knots over the one before, and the count of variables that is aimed for.
    knot_ratio: float = 1.4
    most_variables: int = 120
    knot_range: tuple[int, int] = (12, 30)
    # The factor by which an unstable mode may grow between knots.
    most_growth: float = 20.0
    # Each time in the terminal set's checkpoints over the one before.
    tail_ratio: int = 3
    # The least weight of the far future, under a discount or in a shortfall.
    least_weight: float = 1e-3
    # The plan's matrices are built again once the pushes that stand in for θ feed back on
    # themselves with the first gain, at a place that leaves the second. They are built on a lattice
    # of factors, this far apart.
    most_mismatch: float = 0.35
    left_mismatch: float = 0.175
    lattice_step: float = 1.08
    # The plan is solved again, this often at most, while its regressors move by over this share.
    most_passes: int = 4
    settled_share: float = 0.1
    # In ticks: a plan that stands still is followed for this long at most.
    replan_every: int = 16
    # In steps of the noise's cost: how far such a plan may move, and μ may stray from it.
    most_straying: float = 0.02
    # In σ of each input, kept for feedback: at least the first, and the second more than the
    # strictest limit's quantile.
    reserve_sigmas: tuple[float, float] = (2.0, 0.35)
    # Shares of an input's range: the least reserve, as far knots are coarse; that of an unstable
    # plant, on the way and at rest; and the most.
    least_reserve: float = 0.02
    unstable_reserve: tuple[float, float] = (0.15, 0.05)
    most_reserve: float = 1 / 3
    # Shares of a rate limit: the least and the most in reserve, and what may go on making way for
    # the input's own reserve.
    rate_reserve: tuple[float, float, float] = (0.04, 0.5, 0.4)
    # The share of a limit's room at rest that the far plan leaves, as it may cap the braking.
    limit_reserve: float = 0.03
    # In ticks: a reserve that is not the noise's comes in over this span, as knots spread out.
    reserve_ramp: int = 8
    # A shortfall costs this many times what removing it at the easiest checkpoint would. More would
    # spend the input on the next few steps, which it barely reaches.
    stiffness: float = 1e6
    # The plan aims inside each bound by this share of σ, and of the deficit that it has to remove.
    aim_inside: tuple[float, float] = (1e-3, 1e-4)
    # In σ: a smaller shortfall is not flagged.
    tolerated_shortfall: float = 0.1

    # ---- Signals, prices and the filter
    # How often a signal is sampled in a far interval.
    samples: int = 16
    # Past the end of its forecast, a signal's error grows by this many times its stated one.
    unforecast: float = 2.0
    # In the feed-forward, the weight on a set point over the stated one.
    following: float = 500.0
    # In seconds, and in repeats of a price: how far to look for cheap hours, if the plant can store
    # for that long. The first has the next night in sight at any hour.
    priced_horizon: tuple[float, float] = (129_600.0, 1.5)
    # The count of equal spans into which that is cut, so that the far plan sees the tariff's edges.
    priced_spans: int = 32
    # With no Q: in ticks, the fastest that the feedback responds, and the share of half the input's
    # range that it may take. Then the plan's weights, over the feedback's.
    derived_response: int = 8
    derived_reserve: float = 0.5
    slight_weight: float = 1e-4
    # In σ of the noise: the effect in a step that stands for half the range of an input with none.
    unbounded_input: float = 30.0
    # With no Q or R: the dearest step's price at half the input's range, over its effort's cost.
    price_over_effort: float = 300.0
    # The weight on changing a proposed command, over that on any later move.
    proposal_weight: float = 1e3

    # ---- The way back from a surprise
    # The gentle plan's stiffness, and how many times its cost the strict plan may have.
    gentle_stiffness: float = 2.0
    most_cost_ratio: float = 2.5
    # In steps of the noise's cost: a smaller effort is never out of proportion.
    negligible_effort: float = 10.0
    # A signal coasts if its answer to a push grows to this many times what it is at first.
    coasting: float = 2.0
    # A limit gives way to another only if that leaves no more than this share of the shortfall.
    worth_giving_way: float = 0.5

    # ---- The offline search
    # In σ: a limit this far clear of the rest matters only on the way there.
    clear_of_rest: float = 2.0
    # In horizons: the length of a run, when the rest is weighed against the way there.
    run_length: float = 10.0
    # Of an even share of a joint risk: what a limit keeps although it is never approached.
    least_risk_share: float = 0.05
