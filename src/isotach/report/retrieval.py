"""The report of retrieval models: the paper's Table 1, physical scores and spectra."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from isotach.report.curves import COLOURS, MOST_CHANNELS, loss_curves, panels, plain
from isotach.report.page import Report
from isotach.report.retrieval_maps import add_sample_maps
from isotach.report.tables import METRIC_TITLES, pivot, with_units
from isotach.retrieval.verification import Verification

TABLE_ONE = ["kl", "rmse", "mae", "psnr", "ssim", "fid", "lpips", "mismatch"]
LOOKS = ["spectrum_factor", "gradient_ratio", "wasserstein"]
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
            "In the file's units: errors of the ensemble, and looks and peak of single members",
            _physical(scores, {c.label: c.units for c in verification.summary.targets}),
            ["variable", "model"],
            "score",
            absent="none",
        )
    )
    if len(events := scores[scores.event.notna() & (scores.stage == "estimate")]):
        events = events.assign(
            variable=events.variable + " " + events.event, score=events.metric.map(METRIC_TITLES)
        )
        report.tables.append(pivot("At thresholds", events, ["variable", "model"], "score"))
    add_sample_maps(report, verification)
    report.add_figure("Power spectra, and their ratio to the truth's", _spectra(verification))
    report.add_figure("The distribution of values, in single members", _distributions(verification))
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
            & ~scores.metric.isin(["spread", *LOOKS])
        ],
        scores[each & (scores.stage == "estimate") & scores.metric.eq("spread_ratio")],
        scores[each & single & scores.metric.isin(LOOKS)],
        scores[peak & single].assign(variable="peak wind", metric="mae"),
    ]
    shown = pd.concat(parts)
    units = units | dict.fromkeys(parts[-1].variable, "".join(set(parts[-1].units)))
    shown = shown.sort_values("variable", key=lambda v: v.map(list(units).index), kind="stable")
    return shown.assign(
        variable=[with_units(name, units[name]) for name in shown.variable],
        score=shown.metric.map(METRIC_TITLES),
    )


def _distributions(verification: Verification) -> Figure:
    targets, ranges = (
        verification.summary.targets[:MOST_CHANNELS],
        verification.summary.target_ranges,
    )
    # A model's last stage is its member, if it has one.
    keys = {key[0]: key for key in verification.scorer.series if key[2] == "looks"}
    shares = {name: verification.terms(*key)["shares"].mean(0) for name, key in keys.items()}
    colours = {"truth": "black"} | dict(zip(verification.estimators, cycle(COLOURS)))
    figure, axes = panels(1, len(targets), height=3.2)
    for k, (channel, panel) in enumerate(zip(targets, axes[0], strict=True)):
        for name, share in shares.items():
            edges = np.linspace(ranges.low[k], ranges.high[k], share.shape[1] + 1)[1:-1]
            above = share[k, :0:-1].cumsum()[::-1]
            width = 2.5 if name == "truth" else 1.5
            panel.plot(edges, above, color=colours[name], linewidth=width, label=plain(name))
        panel.set(
            xlabel=plain(with_units(channel.label, channel.units)), yscale="log", ylim=(1e-4, 1.2)
        )
    axes[0, 0].set_ylabel("share of the area above")
    axes[0, 0].legend(frameon=False, fontsize=7, loc="lower left", labelspacing=0.2)
    return figure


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
                label = name + " mean" * is_mean + " members" * (stage == "member")
                top.loglog(wavelengths, power[k], **style, label=plain(label))
                bottom.loglog(wavelengths, power[k] / np.maximum(truth[k], 1e-300), **style)
        bottom.axhspan(1 / 1.5, 1.5, color="black", alpha=0.1, lw=0)
        bottom.set(xlabel="wavelength (pixels)", ylim=(0.05, 20))
        bottom.yaxis.set_major_formatter("{x:g}")
        top.set_title(plain(channel.label), size=10, y=1.0)
        top.set_ylabel(
            plain(f"power ({channel.units})²" if channel.units not in ("", "1") else "power")
        )
        for panel in (top, bottom):
            panel.minorticks_off()
            panel.set_xticks(ticks := 2 * 4 ** np.arange(np.log2(side) // 2 + 1), map(int, ticks))
            panel.set_xlim(2 * side, 2)
    axes[1, 0].set_ylabel("over the truth's power")
    axes[0, 0].legend(frameon=False, fontsize=7, loc="lower left", labelspacing=0.2)
    return figure
