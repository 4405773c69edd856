defaults:
  - gpu
  - _self_

devices: -1 # all, under DDP
