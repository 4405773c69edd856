# @package _global_
# The ETKF on Lorenz-96 should reach an analysis RMSE of 0.18.
defaults:
  - lorenz96_enkf
  - override /filter: letkf
  - _self_

filter:
  members: 24
  analysis_inflation: 1.013
  rotate: true
