"""Putting rows in order, one for each step."""

import numpy
from pandas import DataFrame, Series

from leakmatrix.errors import InputError
from leakmatrix.units import count

# About half of the moves between shuffled rows go back, and few between runs.
SHUFFLED_SHARE = 0.3


def in_order(rows: DataFrame, by_time: bool, notes: list[str]) -> DataFrame:
    """`rows` is indexed by line."""
    axis = "time" if by_time else "step"
    steps = rows["step"].dropna()
    if steps.empty:
        raise InputError(f"no row has a {axis}. Check that the recording ran.")
    if len(steps) < len(rows):
        first = rows["step"].isna().idxmax()
        notes.append(f"Left out {count(len(rows) - len(steps), 'row')} with no {axis}, from line {first}.")
    if numpy.sign(steps.diff()).sum() < 0:
        steps = steps.iloc[::-1]
    if not steps.is_monotonic_increasing:
        _refuse_restart(steps, by_time)
        notes.append(f"The rows were out of order, and were sorted by {axis}.")
    curve = rows.groupby("step", as_index=False).min()
    if repeats := len(steps) - len(curve):
        notes.append(
            f"Kept the lowest reading where a {axis} is repeated ({count(repeats, 'row')} left out)."
        )
    return curve[rows.columns]


def _refuse_restart(steps: "Series[float]", by_time: bool) -> None:
    moves = steps.rank(method="dense").diff().fillna(0)
    goes_back = moves.lt(0)
    restarts = goes_back & steps.duplicated()
    if by_time:
        # Two runs need share no time, but only a restart goes back past several rows.
        restarts |= moves.le(-3)
    elif steps.is_unique:
        return
    is_shuffled = goes_back.sum() >= SHUFFLED_SHARE * moves.ne(0).sum() and steps[goes_back].nunique() > 1
    if restarts.any() and not is_shuffled:
        line = steps.index[restarts][0]
        axis, value = ("time", "") if by_time else ("step", f" to {steps.loc[line]:.12g}")
        raise InputError(
            f"the {axis} goes back{value} on line {line}, as if it held several runs. "
            "Save each run in its own file, or give --axis a column that keeps rising."
        )
