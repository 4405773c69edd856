_target_: torch.optim.Adam
_partial_: true
lr: ${oc.select:model.learning_rate,1e-3}
