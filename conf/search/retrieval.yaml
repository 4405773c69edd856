# @package _global_
# For the retrieval models unet, dressed_unet, whitened_residual and cddpm.
defaults:
  - shared/study
  - _self_

perceptual: false
search:
  objective: {metric: rmse, stage: estimate, variable: null}
  space:
    model:
      learning_rate: {low: 3e-4, high: 1e-2, log: true}
      weight_decay: {low: 0.01, high: 1.0, log: true}
      dropout: {low: 0.0, high: 0.3}
