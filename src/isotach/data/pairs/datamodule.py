"""The LightningDataModules for paired samples."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch.utils.data import DataLoader

from isotach.data.base import DataModule
from isotach.data.datamodule import PERIOD_NAMES
from isotach.data.fingerprint import checksums, fingerprint
from isotach.data.grids.fields import open_fields
from isotach.data.layout import Channel
from isotach.data.pairs.augmentation import augment
from isotach.data.pairs.samples import Pairs, PairSet, Samples, StoredPairs
from isotach.data.pairs.splits import FOLDS, linked_storms, split_groups
from isotach.data.pairs.summary import COORDINATES, PairSummary, Ranges
from isotach.data.simulated.atmosphere import SIMULATED
from isotach.data.simulated.storms import cached_storms
from isotach.data.state_fitting import fit_bounds, stated_bounds
from isotach.data.typhoon.images import INFRARED
from isotach.errors import (
    InputError,
    as_names,
    listing,
    require_between,
    require_choice,
    require_count,
)
from isotach.paths import Source
from isotach.progress import tracked

BATCH_SIZES = {"cpu": 8, "cuda": 32}
MOST_VALIDATION_SAMPLES = 192
FINGERPRINTED_SAMPLES = 2048


class PairsBase(DataModule[PairSummary]):
    """Loaders and scaling for any source of pairs."""

    experiment = "retrieval"

    def __init__(self, batch_size: int | None, epoch_batches: int | None, **loading: Any) -> None:
        super().__init__(**loading)
        for name, count in {"batch_size": batch_size, "epoch_batches": epoch_batches}.items():
            require_count(f"data.{name}", 1 if count is None else count)
        self._batch_size, self.epoch_batches = batch_size, epoch_batches

    @property
    def batch_size(self) -> int:
        return self._batch_size or BATCH_SIZES.get(self.device.type, BATCH_SIZES["cpu"])

    @property
    def in_memory(self) -> bool:
        raise NotImplementedError

    @property
    def simulated(self) -> bool:
        raise NotImplementedError

    def pairs(self, period: str) -> PairSet:
        raise NotImplementedError

    def describe(self) -> dict[str, str]:
        raise NotImplementedError

    def fingerprints(self, period: str, cases: int | None) -> dict[str, str]:
        """Of the training samples, and of the targets that are scored."""
        fitted, scored = [], []
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            for pairs in self.pairs("train").blocks(FINGERPRINTED_SAMPLES):
                fitted += [checksums(pairs.inputs), checksums(pairs.targets)]
        for pairs in self.pairs(period).blocks(cases):
            scored.append(checksums(pairs.targets))
        return {
            "data": fingerprint(*fitted),
            "scored": fingerprint(*scored, simulated=self.simulated),
        }

    def ranges(self, inputs: Sequence[Channel], targets: Sequence[Channel]) -> list[Ranges]:
        blocks = (torch.cat(pairs[:2], 1) for pairs in self.pairs("train").blocks())
        both = Ranges.fit(blocks, [*inputs, *targets])
        return [both.part(slice(len(inputs))), both.part(slice(len(inputs), None))]

    def train_dataloader(self) -> DataLoader[Pairs]:
        loading = self.loader_options(self.served.in_memory)
        return self.served.pairs("train").shuffled(self.batch_size, self.epoch_batches, **loading)

    def val_dataloader(self) -> DataLoader[Pairs]:
        pairs, loading = self.served.pairs("val"), self.loader_options(self.served.in_memory)
        chosen = np.random.default_rng(0).permutation(len(pairs))[:MOST_VALIDATION_SAMPLES]
        return pairs.loader(batch_size=self.batch_size, sampler=chosen.tolist(), **loading)

    def test_dataloader(self) -> DataLoader[Pairs]:
        return self.served.pairs("test").scoring_loader(
            **self.loader_options(self.served.in_memory)
        )

    def predict_dataloader(self) -> DataLoader[Pairs]:
        return self.test_dataloader()


class PairsDataModule(PairsBase):
    """Samples of storms, with no storm on both sides of the split.

    Args:
        path: A file of (sample, y, x) with `storm_id` and `time`. Without it, simulated storms.
        inputs: Variables, and `lat` or `lon`. By default `infrared`, or else all but the targets.
        targets: By default all but the inputs.
        split: `storm`, or `frame` as in the paper, which leaks neighbouring hours into the test.
        fold, split_seed: Which fifth is the test, and the order that is cut into fifths.
        augment: The inputs that the paper's augmentations apply to; by default `infrared`.
        mirror_south: Show southern samples as their northern mirror image.
        bounds: Of the targets, as for `FieldsDataModule`.
        epoch_batches: Random batches in an epoch; with None an epoch is one pass.
    """

    def __init__(
        self,
        path: Source | xr.Dataset | None = None,
        *,
        inputs: Sequence[str] | None = None,
        targets: Sequence[str] | None = None,
        split: str = "storm",
        fold: int = 0,
        split_seed: int = 0,
        augment: Sequence[str] | None = None,
        mirror_south: bool = False,
        bounds: Mapping[str, Sequence[float | None]] | None = None,
        batch_size: int | None = None,
        epoch_batches: int | None = 100,
        memory_gb: float = 2.0,
        **loading: Any,
    ) -> None:
        super().__init__(batch_size, epoch_batches, **loading)
        self.bounds = bounds
        require_choice("split", split, ("storm", "frame"))
        require_choice("fold", fold, range(FOLDS))
        require_count("data.split_seed", split_seed, least=0)
        require_between("data.memory_gb", memory_gb, 0, np.inf)
        self.path, self.memory_gb, self.mirror_south = path, memory_gb, mirror_south
        self.inputs, self.targets, self.augment = map(as_names, (inputs, targets, augment))
        self.split: dict[str, Any] = {"by": split, "fold": fold, "seed": split_seed}

    @property
    def sources(self) -> list[Any]:
        return [self.path]

    @property
    def in_memory(self) -> bool:
        return bool(self.channels and self.samples.held)

    @cached_property
    def samples(self) -> Samples:
        fields = open_fields(cached_storms() if self.path is None else self.path)
        if (trained := self.trained_on) is None:
            samples = Samples(fields, self.mirror_south)
        else:
            samples = Samples.like(
                trained, fields, trained.inputs + trained.targets, self.fine_tunes
            )
        for name in ("storm_id", "time"):
            if name not in fields.variables or fields[name].dims != ("sample",):
                raise InputError(f"Each sample needs a {name}; the data has: {listing(fields)}.")
        return samples

    @cached_property
    def channels(self) -> tuple[tuple[Channel, ...], tuple[Channel, ...]]:
        """The inputs and the targets, checked and ready to be read."""
        samples, trained = self.samples, self.trained_on
        inputs, targets = self._chosen() if trained is None else (trained.inputs, trained.targets)
        if trained is not None:
            for asked, own in ((self.inputs, inputs), (self.targets, targets)):
                if asked is not None and set(asked) != (labels := {c.label for c in own}):
                    raise InputError(f"The model has {listing(labels)}, not {listing(asked)}.")
        samples.hold(inputs + targets, self.memory_gb * 2**30)
        samples.require_plausible(inputs, trained.input_ranges if trained else None)
        samples.require_plausible(targets, trained.target_ranges if trained else None)
        for block in tracked(samples.blocks(len(targets)), "Reading"):
            if (holes := samples.read(targets, block).isnan().any((2, 3)).nonzero()).numel():
                sample, target = holes[0].tolist()
                raise InputError(
                    f"The target {targets[target].label} has missing values in sample "
                    f"{block[sample]}. Only inputs may have holes."
                )
        return inputs, targets

    def _chosen(self) -> tuple[tuple[Channel, ...], tuple[Channel, ...]]:
        available, inputs, targets = self.samples.variables, self.inputs, self.targets
        if inputs is None and INFRARED in available:
            inputs = [INFRARED]
        elif inputs is None and targets is not None:
            inputs = [name for name in available if name not in targets]
        if not inputs:
            raise InputError(f"Choose data.inputs from: {listing([*available, *COORDINATES])}.")
        targets = [name for name in available if name not in inputs] if targets is None else targets
        if not targets or set(targets) & {*inputs, *COORDINATES}:
            raise InputError(
                f"data.targets must be variables that are not inputs, from: {listing(available)}."
            )
        for name in self.augment or ():
            require_choice("input to augment", name, inputs)
        return tuple(map(self.samples.channel, inputs)), tuple(map(self.samples.channel, targets))

    @cached_property
    def periods(self) -> dict[str, np.ndarray]:
        """Positions of each period, by storm and time. A trained model brings its own split."""
        fields, trained = self.samples.fields, self.trained_on
        split = self.split if trained is None or self.fine_tunes else trained.split
        by, storms = (trained or self).split["by"], fields.storm_id.values.astype(str)
        times = np.unique(fields.time.values, return_inverse=True)[1]
        order, period = np.lexsort((times, storms)), np.full(len(storms), "test", object)
        knows_them = trained is not None and self.simulated == trained.simulated
        if self.fine_tunes or not knows_them:
            scenes = np.column_stack([times, self.samples.lat.min(1), self.samples.lon.min(1)])
            groups = linked_storms(storms, scenes) if by == "storm" else np.argsort(order)
            for name, index in split_groups(groups[order], split["fold"], split["seed"]).items():
                period[order[index]] = name
        if trained is not None and knows_them:  # a storm stays where the model has had it
            for name in ("val", "train"):
                period[np.isin(self._keys(by), trained.split[name])] = name
        return {name: order[period[order] == name] for name in PERIOD_NAMES}

    def _keys(self, by: str) -> np.ndarray:
        storms, times = (self.samples.fields[k].values.astype(str) for k in ("storm_id", "time"))
        return storms if by == "storm" else storms + " " + times

    def require_unseen(self, period: str) -> None:
        if not len(self.periods[period]):
            lack = "only storms that the model was fitted on" if period == "test" else "none of its"
            raise InputError(f"No {PERIOD_NAMES[period]} samples: the data holds {lack} storms.")

    @property
    def simulated(self) -> bool:
        return SIMULATED in self.samples.fields.attrs

    def pairs(self, period: str) -> PairSet:
        return StoredPairs(self.samples, self.periods[period], *self.channels)

    @cached_property
    def summary(self) -> PairSummary:
        samples = self.samples
        train = self.pairs("train")
        by = (self.trained_on or self).split["by"]
        keys, targets = self._keys(by), self.channels[1]
        stated = stated_bounds(targets, self.bounds or {})
        fitted = {name: np.unique(keys[self.periods[name]]).tolist() for name in ("train", "val")}
        box = {}
        if samples.all_on(grid := samples.grid(0)):
            total = torch.stack([pairs.targets.double().sum(0) for pairs in train.blocks()]).sum(0)
            box = {"lat": torch.tensor(grid.lat), "lon": torch.tensor(grid.lon)}
            box["mean"] = (total / len(train)).float()
        input_ranges, target_ranges = self.ranges(*self.channels)
        return PairSummary(
            *self.channels,
            input_ranges,
            target_ranges,
            shape=samples.shape,
            spacing=samples.spacing,
            samples=len(train),
            simulated=self.simulated,
            split=self.split | fitted | {"by": by},
            mirror_south=self.mirror_south,
            box=box,
            bounds=fit_bounds((pairs.targets for pairs in train.blocks()), targets, stated),
        )

    def describe(self) -> dict[str, str]:
        inputs, targets = (listing(channel.label for channel in side) for side in self.channels)
        split, storms = (self.trained_on or self).split, self._keys("storm")
        leak = "frame, which is leaky: hours of one storm lie on both sides"
        return {
            "Pairs": "{} → {}, {}×{}".format(inputs, targets, *self.samples.shape),
            "Split": f"by {'storm' if split['by'] == 'storm' else leak}",
        } | {
            title.capitalize(): f"{len(index)} samples of {len(set(storms[index]))} storms"
            for title, index in zip(PERIOD_NAMES.values(), self.periods.values(), strict=True)
        }

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        names = [INFRARED] if self.augment is None else self.augment
        chosen = [k for k, channel in enumerate(self.served.channels[0]) if channel.label in names]
        if chosen and self.trainer is not None and self.trainer.training:
            ranges = self.served.summary.input_ranges
            span = (ranges.tensor("high") - ranges.tensor("low"))[chosen].to(batch.inputs)
            batch.inputs[:, chosen] = augment(batch.inputs[:, chosen], span)
        return batch
