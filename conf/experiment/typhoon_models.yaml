# @package _global_
# The typhoon paper's comparison, as one sweep: isotach train -m experiment=typhoon_models
defaults:
  - retrieval
  - _self_

hydra:
  sweeper:
    params:
      model: cnn,senet,ddpm,cddpm_paper,dressed_unet,cddpm
