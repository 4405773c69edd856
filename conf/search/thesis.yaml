# @package _global_
# The thesis's search, for model=thesis.
defaults:
  - shared/study
  - _self_

max_lead_hours: 1 # one step
search:
  objective: {metric: rmse}
  space:
    model:
      kernel_height: {low: 2, high: 4}
      kernel_width: {low: 2, high: 4}
      slope: {low: 0.01, high: 0.9}
      learning_rate: {low: 1e-4, high: 1e-2, log: true}
