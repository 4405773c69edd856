"""The report of retrieval models: the paper's Table 1, physical scores and spectra."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from isotach.report.curves import COLOURS, MOST_CHANNELS, loss_curves, panels, plain
from isotach.report.page import Report
from isotach.report.retrieval_maps import add_sample_maps
from isotach.report.tables import METRIC_TITLES, pivot, with_units
from isotach.retrieval.verification import Verification

TABLE_ONE = ["kl", "rmse", "mae", "psnr", "ssim", "fid", "lpips", "mismatch"]
STAGES = {"estimate": "the ensemble mean, or the only estimate", "member": "single members"}


def retrieval_report(
    title: str,
    scores: pd.DataFrame,
    verification: Verification,
    facts: dict[str, str],
    losses: pd.DataFrame | None,
    unperceived: str,
    simulated: bool,
) -> Report:
    """`unperceived` says why there is no FID and LPIPS, if there is none."""
    report = Report(title, simulated, facts, [unperceived] if unperceived else [])
    if verification.pairs.storms is not None:
        report.resampling = "a bootstrap over storms"
    scores = scores.assign(variable=scores.variable.fillna("mean"), score=scores.metric)
    for stage, meaning in STAGES.items():
        if len(own := scores[(scores.stage == stage) & (scores.units == "1")]):
            own = own[own.metric.isin(TABLE_ONE)].assign(score=own.metric.map(METRIC_TITLES))
            table = pivot(
                f"Fields scaled to [0, 1]: {meaning}",
                own,
                ["model", "variable"],
                "score",
                header=[METRIC_TITLES[metric] for metric in TABLE_ONE],
                absent="not scored",
                in_terminal=stage == "estimate",
            )
            report.tables.append(table)
    report.tables.append(
        pivot(
            "In the file's units: spectrum and peak of single members, the rest of the ensemble",
            _physical(scores, {c.label: c.units for c in verification.summary.targets}),
            ["variable", "model"],
            "score",
        )
    )
    add_sample_maps(report, verification)
    report.add_figure("Power spectra, and their ratio to the truth's", _spectra(verification))
    if losses is not None:
        report.add_figure("Loss in training", loss_curves(losses))
    return report


def _physical(scores: pd.DataFrame, units: dict[str, str]) -> pd.DataFrame:
    single = scores.model.isin(scores.model[scores.stage == "member"]) == (scores.stage == "member")
    each, peak = scores.variable.isin(units), scores.metric == "peak_wind_error"
    parts = [
        scores[
            each
            & scores.metric.isin(METRIC_TITLES)
            & (scores.stage == "estimate")
            & ~scores.units.eq("1")
            & scores.metric.ne("spread")
        ],
        scores[each & (scores.stage == "estimate") & scores.metric.eq("spread_ratio")],
        scores[each & single & scores.metric.eq("spectrum_factor")],
        scores[peak & single].assign(variable="peak wind", metric="mae"),
    ]
    shown = pd.concat(parts)
    units = units | dict.fromkeys(parts[-1].variable, "".join(set(parts[-1].units)))
    shown = shown.sort_values("variable", key=lambda v: v.map(list(units).index), kind="stable")
    return shown.assign(
        variable=[with_units(name, units[name]) for name in shown.variable],
        score=shown.metric.map(METRIC_TITLES),
    )


def _spectra(verification: Verification) -> Figure:
    targets, side = verification.summary.targets[:MOST_CHANNELS], verification.transform.side
    spectra = {key: power[:, 1:-1] for key, power in verification.spectra().items()}
    truth, wavelengths = spectra.pop(("truth", "estimate")), 2 * side / np.arange(1, side)
    colours = dict(zip(verification.estimators, COLOURS * len(spectra), strict=False))
    figure, axes = panels(2, len(targets), height=2.9)
    for k, (channel, (top, bottom)) in enumerate(zip(targets, axes.T, strict=True)):
        top.loglog(wavelengths, truth[k], color="black", linewidth=2.5, label="truth")
        for (name, stage), power in spectra.items():
            if name != "climatology":
                is_mean = stage == "estimate" and (name, "member") in spectra
                style = {"color": colours[name], "linestyle": "--" if is_mean else "-"}
                top.loglog(wavelengths, power[k], **style, label=plain(name + " mean" * is_mean))
                bottom.loglog(wavelengths, power[k] / np.maximum(truth[k], 1e-300), **style)
        bottom.axhspan(1 / 1.5, 1.5, color="black", alpha=0.1, lw=0)
        bottom.set(xlabel="wavelength (pixels)", ylim=(0.05, 20))
        bottom.yaxis.set_major_formatter("{x:g}")
        top.set_title(plain(channel.label), size=10, y=1.0)
        for panel in (top, bottom):
            panel.minorticks_off()
            panel.set_xticks(ticks := 2 * 4 ** np.arange(np.log2(side) // 2 + 1), map(int, ticks))
            panel.set_xlim(2 * side, 2)
    axes[0, 0].legend(frameon=False, fontsize=7, loc="lower left", labelspacing=0.2)
    return figure
