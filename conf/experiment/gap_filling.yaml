# @package _global_
# Fill large holes in patches of gridded fields, scored inside the holes.
defaults:
  - retrieval
  - override /data: gaps
  - _self_
