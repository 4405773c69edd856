_target_: torch.optim.lr_scheduler.LinearLR
_partial_: true
start_factor: 1.0
end_factor: 0.0
total_iters: null # null is all batches of training
