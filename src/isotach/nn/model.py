"""The base of every model: one checkpoint format, the best weights, and a choice of optimizer.

A family sets `family` and `summary_type`, and defines Lightning's steps. It may define
`own_optimizer`, `finish_training`, `weights_for` and `from_format_1`. A subclass that overrides
one of Lightning's hooks that stand here calls `super()`.
"""

import inspect
from collections.abc import Callable
from os import PathLike
from typing import Any, Self

import lightning
import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from isotach.errors import InputError, listing
from isotach.files import FORMAT_VERSION
from isotach.nn import checkpoint
from isotach.nn.schedule import scheduled, share_done
from isotach.nn.training import BestWeights
from isotach.precision import require_unrounded, without_tf32
from isotach.progress import say

UNUSABLE = TypeError, LookupError, RuntimeError, AttributeError


class Model(LightningModule):
    """Built as `Model(summary, **settings)`, from the summary of its data and plain settings.

    Training ends with the weights of the lowest `val_loss`, if the model logs one.
    """

    name = "model"  # in the scores table
    family: str
    summary_type: Any
    keeps_best_weights = True
    gradient_clip_val: float | None = None  # unless the Trainer has one
    decay_share: float | None = 0.7  # of training, over which the learning rate falls to zero
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        model = super().__new__(cls)
        vars(model)["_arguments"] = arguments, keywords  # so that no setting can be left unsaved
        return model

    def __init__(self, summary: Any) -> None:
        super().__init__()
        self.summary, self.best = summary, BestWeights()
        self.optimize_with()

    @property
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments after the summary, as `hparams` now has them."""
        bound = inspect.signature(self.__init__).bind(*self._arguments[0], **self._arguments[1])  # type: ignore[misc]
        bound.apply_defaults()
        given = dict(list(bound.arguments.items())[1:])
        for name, parameter in bound.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given = given.pop(name) | dict(self.hparams) | given
        return {k: self.hparams.get(k, x) for k, x in given.items() if x is not self.summary}

    def code(self) -> dict[str, Any]:
        """The settings that are a user's code, which must be given again to load the model."""
        return {}

    def to_checkpoint(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "pytorch-lightning_version": lightning.__version__,
            "family": self.family,
            "model": checkpoint.import_path(type(self)),
            "settings": {name: checkpoint.plain(name, x) for name, x in self.settings.items()},
            "summary": self.summary.to_plain(),
            "state_dict": dict(self.state_dict()),
        }

    @classmethod
    def from_checkpoint(cls, content: dict[str, Any], strict: bool = True, **settings: Any) -> Self:
        content = cls.from_format_1(content) if content["format_version"] == 1 else content
        model = cls(
            cls.summary_type.from_plain(content["summary"]), **content["settings"] | settings
        )
        model.load_state_dict(content["state_dict"], strict)
        return model

    @classmethod
    def from_format_1(cls, content: dict[str, Any]) -> dict[str, Any]:
        """The content of a checkpoint of format 1, as this class would store it now."""
        return content

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | PathLike[str],
        map_location: Any = None,
        strict: bool = True,
        weights_only: bool = True,
        **settings: Any,
    ) -> Self:
        """The model on the CPU or on `map_location`. It runs no code, whatever `weights_only`."""
        file, content = checkpoint.read(checkpoint_path, "model.ckpt")
        return cls.from_file(file, content, strict=strict, **settings).to(map_location or "cpu")

    @classmethod
    def from_file(cls, file: PathLike[str], content: dict[str, Any], **settings: Any) -> Self:
        try:
            return cls.from_checkpoint(content, **settings).eval()
        except UNUSABLE as error:
            raise InputError(f"{file} is damaged, or is not of a {cls.__name__}.") from error

    def rebuilt(self, **settings: Any) -> Self:
        """A copy by way of a checkpoint."""
        try:
            with torch.random.fork_rng([]):
                return self.from_checkpoint(self.to_checkpoint(), **self.code() | settings)
        except UNUSABLE as error:
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"{type(self).__name__} could not be built again from its settings and weights: "
                f"{cause}"
            ) from error

    def continued_on(self, summary: Any, **settings: Any) -> Self:
        """A model for fine-tuning, from the summary of `data.continuing(model.summary)`."""
        known = self.rebuilt(**settings)
        model = type(self)(summary, **known.settings | known.code())
        fresh, weights = model.state_dict(), known.weights_for(model)
        shapes = {name: getattr(x, "shape", None) for name, x in weights.items()}
        unfit = [
            k for k, x in fresh.items() if k in shapes and shapes[k] != getattr(x, "shape", None)
        ]
        if unfit:
            say(f"These weights depend on the grid, and start afresh: {listing(unfit, 6)}.")
        model.load_state_dict(fresh | {k: x for k, x in weights.items() if k not in unfit})
        return model

    def weights_for(self, other: Self) -> dict[str, Any]:
        """What a model on other data takes over."""
        return self.state_dict()

    def optimize_with(
        self,
        optimizer: Callable[..., Optimizer] | None = None,
        scheduler: Callable[..., Any] | None = None,
    ) -> Self:
        """Train with `optimizer(parameters)` or `scheduler(optimizer)` in place of the own."""
        is_own = type(self).configure_optimizers is not Model.configure_optimizers
        if is_own and (optimizer or scheduler):
            raise InputError(
                f"{type(self).__name__} defines configure_optimizers, so it takes no optimizer= "
                "or scheduler=."
            )
        self._optimization = optimizer, scheduler
        return self

    def own_optimizer(self) -> Optimizer:
        rate = self.settings.get("learning_rate", 1e-3)
        return torch.optim.Adam(self.parameters(), rate, betas=(0.9, 0.98))

    def share_of_schedule(self) -> float:
        return share_done(self.trainer)

    def configure_optimizers(self) -> Any:
        build, scheduler = self._optimization
        return scheduled(
            self, build(self.parameters()) if build else self.own_optimizer(), scheduler
        )

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: Any = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        limit = self.gradient_clip_val if gradient_clip_val is None else gradient_clip_val
        self.clip_gradients(optimizer, limit, gradient_clip_algorithm)

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        with without_tf32():
            super().backward(loss, *arguments, **options)

    def setup(self, stage: str) -> None:
        require_unrounded(self.trainer.precision)
        if stage == "fit":
            again = self.rebuilt().to_checkpoint()["settings"]
            now = self.to_checkpoint()["settings"]
            if changed := [name for name in now if repr(now[name]) != repr(again.get(name))]:
                raise InputError(
                    f"{type(self).__name__} would be loaded with another {listing(changed)}. "
                    "Leave the constructor's arguments in hparams as they were given."
                )
            self.best, self.finished = BestWeights(), False
            self.epoch_seed = int(torch.randint(2**31, ()))
            if not self.training:  # as a loaded model is, and Lightning would leave it so
                self.train()

    def on_train_epoch_start(self) -> None:
        # Seeded from its number, an epoch of a resumed run draws what an unbroken run draws.
        torch.manual_seed(hash((self.epoch_seed, self.current_epoch, self.global_rank)) % 2**63)

    def on_validation_end(self) -> None:
        loss, trainer = self.trainer.callback_metrics.get("val_loss"), self.trainer
        is_training = trainer.state.fn == "fit" and not trainer.sanity_checking
        if self.keeps_best_weights and is_training and loss is not None:
            self.best.check(self, float(loss))

    def on_train_epoch_end(self) -> None:
        # A ModelCheckpoint saves next, and its last file is to hold the finished model.
        if self.trainer.should_stop or share_done(self.trainer) >= 1:
            self.on_train_end()

    def on_train_end(self) -> None:
        if not self.finished:
            self.finished = True
            with torch.no_grad():
                self.finish_training()

    def finish_training(self) -> None:
        """Called once, after the last batch."""
        self.best.restore(self)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.pop("hyper_parameters", None)  # they may hold objects; `settings` has them all
        checkpoint |= self.to_checkpoint()
        if checkpoint.get("optimizer_states"):
            checkpoint |= {"best": vars(self.best), "epoch_seed": self.epoch_seed}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.trainer.state.fn == "fit":
            vars(self.best).update(checkpoint.get("best", {}))
            self.epoch_seed = checkpoint.get("epoch_seed", self.epoch_seed)
