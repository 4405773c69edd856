"""A transition model that takes and gives another provider's names and units."""

from dataclasses import replace

import torch
import xarray as xr
from torch import Tensor

from isotach.data.datamodule import FieldsDataModule
from isotach.data.summary import Scaling
from isotach.data.translation import in_their_terms
from isotach.forecast.transition import TransitionModel


class Converted(TransitionModel):
    factor: Tensor
    offset: Tensor

    def __init__(self, model: TransitionModel, fields: xr.Dataset) -> None:
        layout, found = in_their_terms(model.summary.layout, fields)
        factor, offset = torch.tensor([match[1:] for match in found], dtype=torch.float64).T
        mean, std, change = torch.tensor(
            list(vars(model.summary.scaling).values()), dtype=torch.float64
        )
        scaling = Scaling(*((x / factor).tolist() for x in (mean - offset, std, change)))
        state = model.summary.state
        low, high = ((torch.tensor([state.low, state.high]) - offset) / factor).tolist()
        state = replace(state, low=low, high=high)
        super().__init__(replace(model.summary, layout=layout, scaling=scaling, state=state))
        self.model, self.name, self.history = model, model.name, model.history
        self.noise_maps, self.learned_filter = model.noise_maps, model.learned_filter
        for name, values in {"factor": factor, "offset": offset}.items():
            self.register_buffer(name, values.float()[:, None, None], persistent=False)

    def next_fields(self, state: Tensor, time: Tensor, *noise: Tensor) -> Tensor:
        own = state.unflatten(1, (self.history, -1)) * self.factor + self.offset
        return (self.model.next_fields(own.flatten(1, 2), time, *noise) - self.offset) / self.factor


def for_fields(model: TransitionModel, fields: xr.Dataset) -> TransitionModel:
    """`model` itself, if `fields` has its names and units."""
    converted = Converted(model, fields)
    same = converted.summary.layout.channels == model.summary.layout.channels
    return model if same else converted.to(model.device).eval()


def on_data(
    model: TransitionModel, data: FieldsDataModule
) -> tuple[TransitionModel, FieldsDataModule]:
    """The model in the data's names and units, driven by the data, and the data on its grid."""
    data = data.conformed_to(model.summary)
    model = for_fields(model, data.opened)
    data = data.conformed_to(model.summary)
    return model.driven_by(data.record.at), data
