# @package _global_
# For experiment=forecast model=unet, on the analysis error that it gives inside the filter.
defaults:
  - shared/study
  - /filter: enkf
  - /network@observations: default
  - _self_

workflow:
  train: isotach.workflows.assimilate.train_and_assimilate
baselines: []
max_lead_hours: 0
cycles: null
spin_up: 8
search:
  objective: {metric: rmse, stage: analysis}
  space:
    model:
      learning_rate: {low: 3e-4, high: 1e-2, log: true}
      weight_decay: {low: 0.01, high: 1.0, log: true}
      dropout: {low: 0.0, high: 0.3}
