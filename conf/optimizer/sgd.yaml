_target_: torch.optim.SGD
_partial_: true
lr: ${oc.select:model.learning_rate,1e-3}
momentum: 0.9
