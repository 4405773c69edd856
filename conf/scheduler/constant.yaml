_target_: torch.optim.lr_scheduler.ConstantLR
_partial_: true
factor: 1.0
