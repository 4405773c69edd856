# @package _global_
# 3D-Var on Lorenz-96, with B 0.02 times the climatological covariance, should reach 0.41.
defaults:
  - /filter: 3dvar
  - /network@observations: default
  - override /workflow: lorenz96
  - _self_

observations:
  spacing: 1
  error: 1.0
filter:
  lead: 0
  samples: 5000
  scale: 0.02
  cutoff_km: .inf
  first_spread: 0.01
earlier: 20000 # times, for the climatology
baselines: []
max_lead_hours: 0
cycles: 4400
spin_up: 400
