# @package _global_
# Learn a filter's localization and inflation by cycling it, and fine-tune its model.
defaults:
  - /filter: enkf
  - /network@observations: default
  - override /workflow: learn_filter
  - override /data: fields
  - _self_

ckpt: ???
learning:
  loss: null # crps or likelihood; null is the likelihood for real observations
  cycles: 3 # that the gradient passes through
  spin_up: 12
  learning_rate: 0.03
  model_learning_rate: null # 0 leaves the model as it is; null is that for a good model, else 3e-4
trainer: # whichever ends first
  max_epochs: 12 # of 50 steps
  max_time: "00:00:14:00"
# The run ends with a test, beside the untrained filter:
baselines: []
max_lead_hours: 0
period: test # val, for tuning
cycles: 120 # null is the whole period
spin_up: 8
