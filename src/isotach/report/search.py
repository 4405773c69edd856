"""The report of an Optuna study."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from isotach.report.curves import COLOURS, panels, plain
from isotach.report.page import Cell, Report, Table
from isotach.report.tables import number

SHOWN_TRIALS = 10


def search_report(
    trials: pd.DataFrame,
    importances: Mapping[str, float],
    objective: str,
    lowest: bool,
    simulated: bool,
) -> Report:
    """`trials` has number, value and state, and then a column for each setting."""
    states = ", ".join(f"{n} {state.lower()}" for state, n in trials.state.value_counts().items())
    facts = {"Objective": f"{objective}, in validation", "Trials": states}
    report = Report("Search", simulated, facts, resampling="")
    done = trials[trials.state == "COMPLETE"].drop(columns="state")
    best = done.sort_values("value", ascending=lowest).head(SHOWN_TRIALS).astype(object)
    rows = [
        [Cell(number(x) if isinstance(x, float) else str(x)) for x in row] for row in best.values
    ]
    report.tables.append(Table("The best trials", ["trial", objective, *best.columns[2:]], rows))
    figure, ((history, bars),) = panels(1, 2, height=3.4)
    record = (np.minimum if lowest else np.maximum).accumulate(done.value.to_numpy())
    history.plot(done.number, done.value, "o", color=COLOURS[0], label="complete")
    history.step(done.number, record, color=COLOURS[1], where="post", label="best so far")
    for state, marker in {"PRUNED": "|", "FAIL": "x"}.items():
        if len(stopped := trials.number[trials.state == state]):
            along = {"transform": history.get_xaxis_transform(), "label": state.lower()}
            history.plot(stopped, 0 * stopped + 0.97, marker, color=COLOURS[2], **along)
    history.set(xlabel="trial", ylabel=plain(objective))
    history.margins(y=0.15)
    history.locator_params("x", integer=True)
    history.legend(frameon=False, fontsize=8)
    names = [plain(name.rpartition(".")[2]) for name in importances]
    bars.barh(names[::-1], list(importances.values())[::-1], color=COLOURS[0])
    bars.set_xlabel("importance" if importances else "importance needs more complete trials")
    report.add_figure("History, and the importance of each setting", figure)
    return report
