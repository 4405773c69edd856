# @package _global_
# Lorenz-96, all observed with R = I. The stochastic EnKF should reach an analysis RMSE of 0.22.
defaults:
  - /filter: enkf
  - /network@observations: default
  - override /workflow: lorenz96
  - _self_

observations:
  spacing: 1
  error: 1.0
filter:
  members: 40
  analysis_inflation: 1.06
  cutoff_km: .inf
  inflation: 1.0
  model_error: 0.0
  static_share: 0.0
  first_spread: 0.01
baselines: []
max_lead_hours: 0
cycles: 4400
spin_up: 400
