defaults:
  - unet: retrieval
  - _self_

_target_: isotach.retrieval.unet.DressedUNet
members: 32
