# @package _global_
# Your own nn.Module, built as Net(inputs, outputs, shape). Add its settings as +model.network.NAME.
model:
  _target_: isotach.forecast.network.NetworkForecaster
  _partial_: true
  network:
    _target_: ???
    _partial_: true
  history: 3
  noise: null # 8 makes a model that draws its own error
  spread_reward: 1.06 # the first factor on the CRPS's spread, which validation adjusts; null is none
  anomalies: true
  relaxation_days: 2 # of unusual zonal waves and means, on a globe with seasonal normals
  rollout_steps: 8
  rollout_share: 0.45
  mirror: false
  learning_rate: 2e-3
  weight_decay: 0.1
  bfloat16: false
data:
  epoch_batches: 200
trainer:
  max_epochs: null # with no max_steps or max_time, null follows the record and the device
