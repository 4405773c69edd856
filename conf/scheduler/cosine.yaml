_target_: torch.optim.lr_scheduler.CosineAnnealingLR
_partial_: true
T_max: null # null is all batches of training
eta_min: 0.0
