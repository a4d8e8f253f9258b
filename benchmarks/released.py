"""The checkout beside the released commit, in turns, by the clock and by CPU time."""

from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from benchmarks import report, turns
from benchmarks.contenders import MEASURES, MULLIGANS, RELEASED, Contender, chosen
from benchmarks.measures import CPU_FIGURES, TRIALS, drain, footprint
from benchmarks.trial import DurablePostgres, side_by_side, trial_environment
from tests.support.released import COMMIT


def main(options: Namespace) -> dict:
    known = [*MEASURES, "footprint"]
    wanted = [measure for measure in known if measure in (options.only or ())] or known
    pairs = list(zip(chosen(options.only, MULLIGANS), chosen(options.only, RELEASED), strict=True))
    print(f"The median of {options.repeats}, then (lowest to highest). The release is commit {COMMIT[:7]}.")
    print("A ratio above 1 means that the checkout is faster, or uses less CPU.")
    print(f"\n{'':<40}{'checkout':<30}{'release':<30}ratio", flush=True)
    figures = {}
    with DurablePostgres() as postgres:
        for measure in wanted:
            for checkout, release in pairs:
                title = f"{measure} on {checkout.store}"
                if measure == "footprint":
                    function, arguments = footprint, {}
                    print(title)
                else:
                    function, arguments, _ = TRIALS[measure]
                    arguments = {**arguments, "jobs": max(2, round(checkout.jobs[measure] * options.size))}
                    print(f"{title}, {arguments['jobs']:,} jobs")
                ours, theirs = _in_turns([checkout, release], function, arguments, postgres, options)
                figures[title] = _table(measure, ours, theirs)
    return figures


def _in_turns(
    contenders: list[Contender], function: Callable, arguments: dict, postgres: DurablePostgres, options: Namespace
) -> list[list[list[float]]]:
    """For each contender, the figures of each of its trials. The one that goes first alternates."""
    trials = {contender: [] for contender in contenders}
    # A worker cannot pause in the middle of a drain.
    run_round = _one_after_the_other if function is drain else _in_short_turns
    for number in range(options.repeats):
        ordered = contenders[::-1] if number % 2 else contenders
        figures = run_round(ordered, function, arguments, postgres, options.folder)
        for contender, of_trial in zip(ordered, figures, strict=True):
            trials[contender].append(of_trial)
    return list(trials.values())


def _one_after_the_other(
    contenders: list[Contender], function: Callable, arguments: dict, postgres: DurablePostgres, folder: str
) -> list[list[float]]:
    figures = []
    for contender in contenders:
        with trial_environment(contender, postgres, folder) as run:
            figures.append(run(function, **arguments))
    return figures


def _in_short_turns(
    contenders: list[Contender], function: Callable, arguments: dict, postgres: DurablePostgres, folder: str
) -> list[list[float]]:
    with ExitStack() as stack:
        runs = [
            stack.enter_context(trial_environment(contender, postgres, folder, **variables))
            for contender, variables in zip(contenders, stack.enter_context(turns.environments()), strict=True)
        ]
        return side_by_side([partial(run, function, **arguments) for run in runs])


def _table(measure: str, checkout_trials: list[list[float]], release_trials: list[list[float]]) -> dict:
    """Print a row for each figure, and return the rows."""
    rate = "Jobs a second"
    speeds = {"pickup": ["p50, ms", "p99, ms"], "footprint": ["Idle worker, MiB", "Import, ms"]}.get(measure, [rate])
    rows = {}
    for place, name in enumerate([*speeds, *CPU_FIGURES][: len(checkout_trials[0])]):
        checkout = [trial[place] for trial in checkout_trials]
        release = [trial[place] for trial in release_trials]
        # SQLite has no server, and a very short trial can use less than one tick of the CPU clock.
        if not all(checkout + release):
            continue
        ratios = report.ratios(checkout, release) if name == rate else report.ratios(release, checkout)
        style = ",.0f" if name == rate else ",.2f" if name in speeds else ",.1f"
        cells = f"{report.spread(checkout, style):<29} {report.spread(release, style):<29}"
        print(f"  {name:<38}{cells} {report.spread(ratios, '.2f')}", flush=True)
        rows[name] = {"checkout": checkout, "release": release, "ratios": ratios}
    return rows
