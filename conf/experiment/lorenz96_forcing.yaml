# @package _global_
# Learn the forcing of Lorenz-96 through a filter, from noisy observations alone. It is 8.
defaults:
  - /filter: denkf
  - /network@observations: default
  - _self_

workflow:
  train: isotach.workflows.learn_filter.learn_lorenz96_forcing
first_guess: 6.0
observations:
  spacing: 1
  error: 1.0
filter:
  members: 40
  analysis_inflation: 1.05
  cutoff_km: .inf
  model_error: 0.0
  static_share: 0.0
learning:
  loss: likelihood
  cycles: 8
  model_learning_rate: 0.05
trainer:
  max_epochs: 6
max_lead_hours: 0
cycles: 500
spin_up: 100
