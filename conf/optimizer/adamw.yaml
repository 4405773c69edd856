_target_: torch.optim.AdamW
_partial_: true
lr: ${oc.select:model.learning_rate,1e-3}
weight_decay: ${oc.select:model.weight_decay,0.01}
