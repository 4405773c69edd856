# @package _global_
model:
  _target_: isotach.forecast.unet.UNetForecaster
  _partial_: true
  widths: null # such as [48,64,96]; null follows the record and the device
  dropout: null # null is 0.1 for a small record, and else 0
  gated: true
  history: 3
  noise: 8 # maps of white noise; 0 makes a deterministic model
  spread_reward: 1.06 # the first factor on the CRPS's spread, which validation adjusts; null is none
  anomalies: true
  relaxation_days: 2 # of unusual zonal waves and means, on a globe with seasonal normals
  rollout_steps: null # null is 5 for a small record, and else 8
  rollout_share: null # null is 0.2 for a small record, and else 0.45
  mirror: true
  learning_rate: 2e-3
  weight_decay: 0.1
  bfloat16: true
data:
  epoch_batches: 200
trainer:
  max_epochs: null # with no max_steps or max_time, null follows the record and the device
