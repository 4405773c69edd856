# @package _global_
# The DEnKF on Lorenz-96 should reach an analysis RMSE of 0.18.
defaults:
  - lorenz96_enkf
  - override /filter: denkf
  - _self_

filter:
  analysis_inflation: 1.01
