# @package _global_
# Draw fine fields from coarse ones: give data.coarse=FILE, or data.factor=4.
defaults:
  - retrieval
  - override /data: downscaling
  - _self_

perceptual: false
