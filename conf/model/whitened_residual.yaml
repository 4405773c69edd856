defaults:
  - unet: retrieval
  - _self_

_target_: isotach.retrieval.whitened.WhitenedResidual
denoiser_widths: [32, 48]
mean_share: 0.85 # of training goes to the regression
steps: 9
members: 32
