# @package _global_
# For experiment=maptyping model=soft_som, on the mean skill over the events.
defaults:
  - shared/study
  - _self_

baselines: []
search:
  objective: {metric: bss}
  space:
    model:
      learning_rate: {low: 5e-4, high: 1e-2, log: true}
      temperature: {low: 0.1, high: 1.0, log: true}
      dropout: {low: 0.1, high: 0.6}
      dimensions: {low: 2, high: 6}
