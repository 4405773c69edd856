"""What `learn_filter` has learned."""

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from isotach.assimilation.filters import EnKF
from isotach.assimilation.localization import gaspari_cohn
from isotach.assimilation.multiscale import Multiscale
from isotach.assimilation.setup import Setup
from isotach.report.curves import COLOURS, panels, plain
from isotach.report.page import Report


def add_learned(report: Report, filter: EnKF, setup: Setup) -> None:
    assert setup.learned is not None
    setup.learned.to(setup.model.device)  # a Trainer leaves the model on the CPU
    layout, taper = setup.model.summary.layout, filter.localization(setup)[0]
    labels, lat = [plain(x) for x in layout.labels], layout.grid.lat
    figure, ((distance, *by_row), (relaxation, *pairs)) = panels(2, 3, height=3.6)
    figure.subplots_adjust(wspace=0.42, right=0.96)

    def by_latitude(panel: Axes, values: torch.Tensor, title: str, **colours: object) -> None:
        extent = lat[0] - 0.5, lat[-1] + 0.5, len(labels) - 0.5, -0.5
        _image(figure, panel, values, title, labels, extent=extent, **colours)
        panel.set_xlabel("latitude (°N)")

    def about(centre: float, values: torch.Tensor) -> dict[str, object]:
        limit = float((values - centre).abs().max()) + 1e-3
        return {"cmap": "RdBu_r", "vmin": centre - limit, "vmax": centre + limit}

    factors = setup.learned.inflation_factor()[..., 0]
    by_latitude(by_row[1], factors, "Factor on the background's spread", **about(1, factors))
    added = setup.learned.added_relaxation()[..., 0]
    by_latitude(relaxation, added, "Added relaxation to that spread", **about(0, added))
    unused = [distance, by_row[0], *pairs]
    if isinstance(taper, Multiscale):
        _tapers(distance, taper, setup)
        shares = taper.angles[: len(labels)].cos().square().mean(2)
        by_latitude(by_row[0], shares, "Broad scales' share under the long taper", vmin=0, vmax=1)
        unused = list(pairs)
        if taper.variables is not None:
            unused, vectors = [], taper.variables[..., : len(labels)]
            for panel, own, name in zip(pairs, vectors, ("long", "short"), strict=True):
                _image(
                    figure, panel, own.T @ own, f"Between variables, {name} taper", labels, vmax=1
                )
                panel.set_xticks(range(len(labels)), labels, rotation=90, size=7)
    for panel in unused:
        panel.remove()
    report.add_figure("The learned localization and inflation", figure)


def _tapers(panel: Axes, taper: Multiscale, setup: Setup) -> None:
    distances = torch.linspace(0, 1.05 * max(taper.reach, setup.long_cutoff_km or 0), 200)
    learned, derived = (x.reach for x in taper.tapers), (setup.long_cutoff_km, setup.cutoff_km)
    for name, colour, now, before in zip(
        ("long", "short"), COLOURS, learned, derived, strict=False
    ):
        panel.plot(distances, gaspari_cohn(distances, now), color=colour, label=f"{name}, learned")
        if before:
            panel.plot(
                distances, gaspari_cohn(distances, before), ":", color=colour, label="before"
            )
    panel.set(xlabel="distance (km)", ylabel="taper")
    panel.set_title("By distance", size=10)
    panel.legend(frameon=False, fontsize=8)


def _image(
    figure: Figure,
    panel: Axes,
    values: torch.Tensor,
    title: str,
    labels: list[str],
    **style: object,
) -> None:
    image = panel.imshow(np.asarray(values.cpu()), aspect="auto", interpolation="nearest", **style)  # type: ignore[arg-type]
    panel.set_yticks(range(len(labels)), labels, size=7)
    panel.set_title(title, size=10)
    panel.grid(False)
    figure.colorbar(image, ax=panel).ax.tick_params(labelsize=8)
