"""Every constant that shapes the default method's choices. An ablation is `Auto(config=Config(surprise_chance=0))`.

Scores are in standard deviations of the warped results, and lengths in shares of a parameter's range. Values that have
no other reason given were set by a search on the arena's families of tasks, pooled.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class LogNormal(NamedTuple):
    """A prior: its median, the deviation of its logarithm, and the bounds at which it is cut off."""

    median: float
    sd: float
    low: float
    high: float


@dataclass(frozen=True, kw_only=True)
class Config:
    """Pass it to a method as `config=`. The source gives each value's meaning and reason."""

    # The initial design
    first_design: int = 4  # trials; with good priors a model chooses better than a larger design, in any dimension
    design_candidates: int = 32  # of which the one furthest from the earlier trials is taken
    first_spread: float = 0.2  # around the middle, for the first trial: users tend to put good values there
    spread_growth: float = 0.08  # with each further trial
    widest_spread: float = 0.7
    misses_before_steering: int = 4  # rejections or failures that it takes to model where they happen

    # All surrogates
    max_observations: int = 256  # in one model, which bounds the time of a suggestion however long the history
    max_limit_observations: int = 128  # in the model of a limit, which need be sharp only at its edge
    refit_growth: float = 0.2  # hyper-parameters barely move until the data have grown by about this share
    warp_shifts: tuple[float, ...] = (0.15, 0.6, 2.5, 25.0)  # from nearly a logarithm to nearly a straight line
    first_warp_shift: float = 2.5  # a sharper warp makes small gaps between the best results look important
    outlier_distance: float = 3.0  # past the upper quartile, in gaps from the best to it; further results are clipped

    # The Gaussian process
    length_scale: LogNormal = LogNormal(0.4, 1.0, 0.02, 100.0)  # its median is times the root of the dimension
    choice_length_factor: float = 2.5  # a changed choice is a whole unit away
    choice_count_scale: LogNormal = LogNormal(0.9, 1.0, 0.02, 100.0)  # it predicted best on tables of architectures
    amplitude: LogNormal = LogNormal(1.0, 1.0, 0.02, 50.0)
    trend_variance: LogNormal = LogNormal(1.0, 1.5, 1e-3, 100.0)
    # Cosines of 1 to 4 half-periods, beside a slope: an optimum inside a range, or a cliff, is then part of the trend.
    trend_waves: tuple[float, ...] = (0.66, 0.39, 0.29, 0.23)
    length_scale_with_trend: LogNormal = LogNormal(0.27, 0.85, 0.02, 100.0)  # the trend has the broad shape
    noise: LogNormal = LogNormal(0.0015, 2.0, 1e-5, 2.0)
    nugget: LogNormal = LogNormal(0.04, 1.5, 1e-5, 2.0)
    # A twentieth of the work is expected to correlate about 0.85 with all of it. The prior is narrow, since the many
    # near copies among cheap jobs would stretch the length-scale.
    fidelity_length_scale: LogNormal = LogNormal(8.0, 0.3, 0.1, 1e3)
    constraint_fidelity_scale: float = 100.0  # limits are mostly on size or speed, which training doesn't change
    mean_variance: float = 0.25  # of the constant prior mean
    curve_variance: float = 0.1  # of the slope of the learning curve that all trials share
    constraint_curve_variance: float = 0.01  # with more, cheap results that break a limit would rule nothing out
    cold_fit_steps: int = 40  # evaluations of the likelihood
    warm_fit_steps: int = 12  # a warm start is already near the mode

    # Trust in cheap results
    unrelated_odds: float = 0.03  # that they say nothing of full results, against their saying much, before evidence
    reversed_odds: float = 0.02  # that they say the opposite
    doubt_to_refit: float = 1e-3  # while the chance of either is above this, new full results bring a refit forward
    audit_among: float = 0.2  # the share of trials, worst first, of which one may be finished to find out
    trusted_share: float = 0.1  # of the steps; a rung below it is used only while it agrees with the first one above
    agreement_needed: float = 0.83  # the share of pairs of jobs that the two rungs put in the same order
    agreement_among: float = 0.3  # pairs count if one is in this best share: any step tells bad from diverged
    agreement_prior: float = 0.6
    agreement_weight: float = 2.5  # of that prior, in jobs
    agreement_jobs: int = 200  # the latest, which bounds the time

    # The cost model
    cost_scatter: float = 0.1  # the variance of log cost around it, which sets how fast evidence overrides the prior
    cost_parameter_variance: float = 2.0  # prior variances of its coefficients
    cost_fidelity_variance: float = 0.1
    overheads: tuple[float, ...] = (0.0, 0.5, 0.8, 0.95)  # that are tried, as shares of the cheapest job

    # Value for cost
    share_power: float = 0.72  # on a job's share of a full training: one-step values flatter the very cheapest jobs
    cost_power: float = 1.0  # on a trial's full cost. It falls to 0 with the budget, as cheap lessons lose their use.
    head_start: float = 2.0  # on the look-ahead value of a trial under way, which also comes nearer to finishing
    finish_bonus: float = 1.3  # on the improvement from finishing a trial, since only a complete one can be the best
    edge_penalty: float = 0.85  # on log value: a model is least sure at the ends of ranges, but few optima lie there
    # With this chance a model is off by this many times its spread, so that a stalled search looks elsewhere.
    surprise_chance: float = 0.15
    surprise_size: float = 3.0
    overrun_power: float = 4.0  # how sharply a trial loses value as its full cost passes what is left
    screening_share: float = 0.05  # the assumed cost of measuring a trial, against training it, where costs don't count
    screening_weight: float = 0.5  # on the cost of measurements, which also teach the limit's model
    # A rejection teaches the objective's model nothing, so the improvement that it expects past a limit would draw
    # measurements without end. Each one in a row adds this to the power on the chance of passing.
    caution_per_rejection: float = 0.12
    reference_margin: float = 0.1  # of the hypervolume's reference point, beyond the Pareto front
    max_boxes: int = 64  # a larger front is thinned, since boxes multiply with each objective

    # Failures
    safe_failure_rate: float = 0.25  # soon after a failure, a trial's rate must lie below this
    safe_margin: float = 3.0  # by this many deviations,
    failure_barrier: float = 100.0  # or lose this much log value for each one missing: more than any real gap
    longest_wait: int = 10  # successes before the search gambles again
    failure_streak: int = 3  # the latest jobs, most of which must have failed to make a streak
    unexplained_failures: float = 0.8  # of their variance, at most, if they are to count as the parameters' doing

    # Pending jobs
    max_pending: int = 96  # the latest jobs that push a suggestion away; more would only slow it down
    spacing: float = 0.06  # from them and from recent failures

    # Maximising an acquisition
    seeds: int = 8  # good trials to start from
    uniform_candidates: int = 160
    local_candidates: int = 160  # near the seeds
    first_step: float = 0.3  # of mutations
    later_step: float = 0.2  # which halves in each round
    rounds: int = 3  # more of this or the next two did not lower regret
    elites: int = 4
    children: int = 80
    cheap_search: float = 0.5  # the share of all that, where trials start cheap: they are many, and each matters less

    # Rungs, promotion and the end of the budget
    rung_ratio: float = 3.0  # between the levels of a plain axis: restarts on the way up then add half a training
    rung_shares: tuple[float, ...] = (0.05, 0.14, 0.27, 0.52)  # of a resumable axis, where going on costs no restart
    always_continued: float = 0.15  # the best share at a rung, whatever its value, which looks only one job ahead
    cheap_share: float = 0.2  # of a full training: the most for a rung that can't be continued
    contenders: int = 8  # paused trials that are weighed against a new one
    worth_finishing: float = 0.01  # expected improvement
    closing_margin: float = 1.6  # the best trial is finished once the budget covers that fewer times than this
    kept_per_rung: int = 6  # checkpoints of paused trials; the model seldom prefers one that is ranked lower
    runners_up: int = 2  # further checkpoints: a winner that is repeated may fall behind, or break its limit
    max_rejected_in_a_row: int = 150  # a limit that the search misses this often is taken to be impossible
    max_waiting: int = 8  # trials screened ahead of training; more would be chosen on stale results
    rerun_patience: int = 2  # after a change of code, old runners-up that must fail to beat a rerun leader
    failures_again: int = 3  # old failures that recur in a row, before the others are taken to be real too

    # Repeats of the leaders
    repeat_share: float = 0.15  # the end of the budget in which they come before new trials
    leader_trainings: int = 3  # the fewest whose spread gives an interval of any use
    worth_repeating: float = 0.01  # the expected gain from a repeat, in deviations of the noise

    # Related runs. Their scores are in standard deviations of a run's ranks.
    related_fits: int = 8  # the runs with most results, whose hyper-parameters are fitted, averaged and shared
    related_observations: int = 128  # of one run; with the next, it bounds the time however many runs there are
    related_anchors: int = 256
    related_scale_factor: float = 0.75  # on those length-scales: a run's trials cluster, and say little of the rest
    related_pessimism: float = 1.0  # what a run never tried is likely to be worse than its median trial
    related_tolerance: float = 0.5  # the regret at which a trial is 1/e as good as a run's winner
    related_odds: float = 4.0  # that the runs say something about the new problem, before evidence
    least_relevance: float = 0.3  # below this chance of that, the search starts as if it had none
    related_stray_pairs: float = 0.1  # of results, that come in either order whatever a good run expects
    related_sharpness: float = 2.0  # on the evidence of each result
    related_results: int = 96  # the latest, by which runs are weighed
    related_agreement_weight: float = 20.0  # of their curves, in jobs at most, so that this search can overrule them
    leaders_per_run: int = 10  # from which the portfolio is chosen
    portfolio_candidates: int = 500  # in all, or one for each run
    portfolio_size: int = 6  # trials at most
    portfolio_gain: float = 0.02  # in closeness, below which a trial is a near copy of an earlier one
    portfolio_cost_power: float = 0.5  # on a trial's expected cost, where costs count
    first_design_with_prior: int = 2  # the prior takes the place of the others
    prior_power: float = 2.0
    prior_half_life: float = 20.0  # the trials after which that power has halved
    prior_floor: float = 1e-3  # of closeness, so that no region is ruled out

    # Recommending
    most_promise: float = 0.25  # below the best result that a cautious choice believes; more is extrapolation


DEFAULT = Config()
