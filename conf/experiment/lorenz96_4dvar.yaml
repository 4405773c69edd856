# @package _global_
# 4D-Var on Lorenz-96, observed every 0.2 time units, with a window of four, for which DAPPER lists 0.37.
defaults:
  - /filter: 4dvar
  - /network@observations: default
  - override /workflow: lorenz96
  - _self_

observations:
  spacing: 1
  error: 1.0
filter:
  lead: 0
  samples: 5000
  scale: 0.0015 # about 0.02 in each variance
  cutoff_km: .inf
  first_spread: 0.01
  window: 4
substeps: 4 # of 0.05 time units, in each cycle
earlier: 5000 # times, for the climatology
baselines: []
max_lead_hours: 0
cycles: 550
spin_up: 50
