# @package _global_
# The winds of ERA5 cyclones from their pressure. Cross-validate with -m data.fold=0,1,2,3,4.
defaults:
  - retrieval
  - override /model: whitened_residual
  - _self_

data:
  inputs: [msl, lat]
  targets: [u10, v10]
  mirror_south: true
  batch_size: 4
  epoch_batches: 25
trainer:
  max_epochs: 40
