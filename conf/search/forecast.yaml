# @package _global_
# For experiment=forecast model=unet, on its error over the first day.
defaults:
  - shared/study
  - _self_

max_lead_hours: 24
search:
  objective: {metric: rmse}
  space:
    model:
      learning_rate: {low: 3e-4, high: 1e-2, log: true}
      weight_decay: {low: 0.01, high: 1.0, log: true}
      dropout: {low: 0.0, high: 0.3}
