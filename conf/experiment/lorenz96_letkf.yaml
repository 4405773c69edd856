# @package _global_
# The LETKF on Lorenz-96 should reach an analysis RMSE of 0.22.
defaults:
  - lorenz96_enkf
  - override /filter: letkf
  - _self_

filter:
  members: 7
  analysis_inflation: 1.04
  rotate: true
  cutoff_km: null
  radius: 4
  regulated: false
