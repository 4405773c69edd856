"""Score estimates of paired samples, for several models at once."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader

from isotach.data.pairs.samples import Pairs, PairSet
from isotach.data.pairs.summary import PairSummary
from isotach.errors import DivergenceError
from isotach.nn.training import in_bfloat16
from isotach.precision import exact_float32
from isotach.retrieval.baselines import Estimator, plain_baselines
from isotach.scores import rain
from isotach.scores.images import image_scores
from isotach.scores.intervals import estimate, score_cells
from isotach.scores.perceptual import Perception, frechet_distance
from isotach.scores.score import FIELD_SCORES, SPREAD_RATIO, Forecasts, own_scores
from isotach.scores.scorer import Scorer
from isotach.scores.spectra import CosineTransform
from isotach.scores.table import scores_table
from isotach.scores.thresholds import events_of

if TYPE_CHECKING:
    from isotach.retrieval.model import RetrievalModel

MOST_FRAMES = 24


class Verification(LightningModule):
    """Run with `Trainer.test`. The first model is the run's own, and sets the scaling.

    The stage `estimate` is the ensemble, or its mean; `member` is its first member.
    """

    def __init__(
        self,
        models: Mapping[str, RetrievalModel],
        pairs: PairSet,
        cases: int | None = None,
        perception: Perception | None = None,
        scores: Sequence[Any] | None = None,
        thresholds: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        first = next(iter(models.values()))
        self.models, self.summary = nn.ModuleList(models.values()), first.summary
        self.unknown, self.to_unit_range = first.unknown, first.to_unit_range
        self.estimators: dict[str, Estimator] = dict(models)
        for extra in (*(model.baselines() for model in models.values()), plain_baselines(first)):
            self.estimators |= {name: x for name, x in extra.items() if name not in self.estimators}
        self.pairs, self.chosen, self.perception = pairs, pairs.evenly_spaced(cases), perception
        self.transform = CosineTransform(self.summary.shape)
        self.scorer = Scorer(
            [*FIELD_SCORES, rain.ENERGY, *own_scores(scores)]
        )  # by model, stage and kind
        self.events, self.event_scorer = (
            events_for(self.summary, thresholds),
            Scorer(rain.EVENT_SCORES),
        )
        self.shown = self._longest_storm()
        self.examples: dict[int, dict[str, Tensor]] = {}  # by case: fields by name

    def _longest_storm(self) -> list[int]:
        if self.pairs.storms is None:
            return self.chosen[:1].tolist()
        storms = pd.Series(self.pairs.storms[self.chosen])
        return self.chosen[storms == storms.value_counts().index[0]][:MOST_FRAMES].tolist()

    def test_dataloader(self) -> DataLoader[Pairs]:
        return self.pairs.scoring_loader(len(self.chosen))

    @exact_float32()
    def test_step(self, pairs: Pairs, _: int) -> None:
        scored, truth = self.unknown(pairs.inputs), pairs.targets
        self._keep(pairs, "truth", "estimate", "spectra", power=self.transform.power(truth))
        self._look(pairs, "truth", "estimate", truth)
        self._describe(pairs, "truth", "estimate", truth, scored)
        self._show(pairs, {"inputs": pairs.inputs, "truth": truth})
        for name, estimator in self.estimators.items():
            members = estimator(pairs.inputs)
            if not members.isfinite().all():
                raise DivergenceError(f"The estimates of {name} are not finite.")
            stages = {"estimate": members} | ({"member": members[:1]} if len(members) > 1 else {})
            for stage, own in stages.items():
                batch = Forecasts(own, truth, pairs.areas * scored)
                self.scorer.add((name, stage, "physical"), pairs.cases.tolist(), batch)
                self._score_images(pairs, name, stage, mean := own.mean(0), scored)
                self._describe(pairs, name, stage, mean, scored)
                for k, threshold in self.events:
                    parts = own[:, :, [k]], truth[:, [k]], batch.weights[:, [k]]
                    event = rain.exceeding(*parts, threshold)
                    self.event_scorer.add((name, stage, k, threshold), pairs.cases.tolist(), event)
                power = self.transform.power(members if stage == "member" else mean[None])
                self._keep(pairs, name, stage, "spectra", power=power.mean(0))
            self._show(pairs, {name: members.mean(0)})
            if len(members) > 1:
                self._show(pairs, {f"{name} member": members[0], f"{name} spread": members.std(0)})

    def _describe(
        self, pairs: Pairs, name: str, stage: str, fields: Tensor, scored: Tensor
    ) -> None:
        """What a field looks like, whether or not its features are in the right place."""
        steps = [
            (fields.diff(dim=dim).square() * scored.narrow(dim, 1, fields.shape[dim] - 1)).mean(
                (2, 3)
            )
            for dim in (2, 3)
        ]
        shares = rain.histogram(self.to_unit_range(fields), pairs.areas * scored)
        self._keep(pairs, name, stage, "looks", gradient=steps[0] + steps[1], shares=shares)

    def _score_images(
        self, pairs: Pairs, name: str, stage: str, fields: Tensor, scored: Tensor
    ) -> None:
        image, true_image = map(self.to_unit_range, (fields, pairs.targets))
        terms = image_scores(image, true_image, scored=scored)
        if self.perception is not None:
            with in_bfloat16(self.device):
                terms["lpips"] = self.perception.distance(image, true_image)
        self._keep(pairs, name, stage, "images", **terms)
        self._look(pairs, name, stage, fields)
        if wind := self.summary.wind:
            peak, true_peak = (
                (x[:, wind].square().sum(1).sqrt() * scored[:, wind[0]]).amax((1, 2))
                for x in (fields, pairs.targets)
            )
            miss = peak - true_peak
            self._keep(pairs, name, stage, "wind", peak_wind_error=miss.abs(), peak_wind_bias=miss)

    def _look(self, pairs: Pairs, name: str, stage: str, fields: Tensor) -> None:
        if self.perception is not None:
            with in_bfloat16(self.device):
                features = self.perception.features(self.to_unit_range(fields))
            self._keep(pairs, name, stage, "features", features=features)

    def _keep(self, pairs: Pairs, name: str, stage: str, kind: str, **terms: Tensor) -> None:
        self.scorer.keep((name, stage, kind), pairs.cases.tolist(), terms)

    def _show(self, pairs: Pairs, fields: Mapping[str, Tensor]) -> None:
        for k, case in enumerate(pairs.cases.tolist()):
            if case in self.shown:
                own = {name: values[k].cpu().clone() for name, values in fields.items()}
                self.examples.setdefault(case, {}).update(own)

    def terms(self, name: str, stage: str, kind: str) -> dict[str, np.ndarray]:
        return {k: x for k, x in self.scorer.stacked((name, stage, kind)).items() if k != "case"}

    def spectra(self) -> dict[tuple[str, str], np.ndarray]:
        """The mean power of each model and stage, (target, ring)."""
        keys = [key for key in self.scorer.series if key[2] == "spectra"]
        return {key[:2]: self.terms(*key)["power"].mean(0) for key in keys}

    def scores(self) -> pd.DataFrame:
        own = next(iter(self.estimators))
        return scores_table(
            {"model": name, "baseline": name != own, "stage": stage} | row
            for name, stage, kind in self.scorer.series
            if kind == "physical"
            for row in self._rows(name, stage)
        )

    def _rows(self, name: str, stage: str) -> Iterator[dict[str, Any]]:
        targets = self.summary.targets
        groups = None if self.pairs.storms is None else self.pairs.storms[self.chosen]

        def scaled(metric: str, formula: Any, *terms: np.ndarray) -> Iterator[dict[str, Any]]:
            def with_mean(*means: np.ndarray) -> np.ndarray:
                each = formula(*means)
                return np.concatenate([each, each.mean(-1, keepdims=True)], -1)

            figures = estimate(with_mean, *terms, groups=groups if len(terms[0]) > 1 else None).T
            for label, figure in zip([*(c.label for c in targets), None], figures, strict=True):
                yield _row(label, metric, "1", figure)

        for metric, term in self.terms(name, stage, "images").items():
            yield from scaled(metric, np.positive, term)
        if (features := self.terms(name, stage, "features")) and len(self.chosen) > 1:
            true = self.terms("truth", "estimate", "features")["features"]
            by_target = zip(features["features"].swapaxes(0, 1), true.swapaxes(0, 1), strict=True)
            distances = np.array([[frechet_distance(*sets) for sets in by_target]])
            yield from scaled("fid", np.positive, distances)  # one case, so it has no interval
        bands = self.transform.bands()[:, 1:].cpu().numpy()
        power, true_power = (
            self.terms(*key, "spectra")["power"] @ bands
            for key in ((name, stage), ("truth", "estimate"))
        )
        factors = scaled("spectrum_factor", _worst_factor, power, true_power)
        yield from (row for row in factors if np.isfinite(row["value"]))
        physical = self.terms(name, stage, "physical")
        units = ["unscaled" if c.units == "1" else c.units for c in targets]
        labels = [c.label for c in targets]
        yield from self.scorer.rows((name, stage, "physical"), labels, units, groups=groups)
        spans = np.subtract(self.summary.target_ranges.high, self.summary.target_ranges.low)
        looks, real = (self.terms(*key, "looks") for key in ((name, stage), ("truth", "estimate")))
        yield from scaled("gradient_ratio", _ratio, looks["gradient"], real["gradient"])
        distances = estimate(rain.wasserstein, looks["shares"], real["shares"], groups=groups)
        for label, unit, figure in zip(labels, units, (distances * spans).T, strict=True):
            yield _row(label, "wasserstein", unit, figure)
        for k, threshold in self.events:
            rows = self.event_scorer.rows(
                (name, stage, k, threshold),
                [labels[k]],
                ["1"],
                groups=groups,
                event=f"above {threshold:g}",
            )
            yield from (row for row in rows if np.isfinite(row["value"]))  # it may never happen
        if "crps" in physical:
            yield from scaled("crps", np.positive, physical["crps"] / spans)
            terms = (physical[term] for term in SPREAD_RATIO.terms)
            yield list(scaled("spread_ratio", SPREAD_RATIO.formula, *terms))[-1]
        for metric, term in self.terms(name, stage, "wind").items():
            figure = estimate(np.positive, term, groups=groups)
            yield _row(None, metric, targets[self.summary.wind[0]].units, figure)


def events_for(
    summary: PairSummary, thresholds: Mapping[str, Any] | None
) -> list[tuple[int, float]]:
    """By default, a target that ends at zero has a tenth of its mean, its mean, and thrice that."""
    if thresholds is None:
        means = summary.target_ranges.mean
        at_zero = [
            k for k, low in enumerate(summary.bounds[0] if summary.bounds else ()) if low == 0
        ]
        return [(k, float(f"{x * means[k]:.1g}")) for k in at_zero if means[k] for x in (0.1, 1, 3)]
    return events_of([channel.label for channel in summary.targets], thresholds)


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.maximum(below, 1e-300)


def _row(label: str | None, metric: str, units: str, figure: np.ndarray) -> dict[str, Any]:
    names = {"variable": label, "metric": metric, "units": units}
    return names | score_cells(figure)


def _worst_factor(power: np.ndarray, true_power: np.ndarray) -> np.ndarray:
    """The factor by which the power is off in the worst band. A constant field has none."""
    floor = 1e-12 * true_power.max(-1, keepdims=True) + 1e-300
    factor = np.exp(abs(np.log((power + floor) / (true_power + floor))).max(-1))
    return np.where((power > floor).any(-1), factor, np.nan)
