# @package _global_
# For experiment=assimilate with filter=enkf, denkf or letkf.
defaults:
  - shared/study
  - _self_

baselines: []
max_lead_hours: 0
search:
  objective: {metric: rmse, stage: analysis}
  space:
    filter:
      cutoff_km: {low: 300.0, high: 6000.0, log: true}
      static_share: {low: 0.0, high: 0.9}
      model_error: {low: 0.5, high: 1.5}
      rtps: {low: 0.0, high: 0.5}
