# @package _global_
# Your own nn.Module, built as Net(inputs, outputs, shape). Add its settings as +model.network.NAME.
model:
  _target_: isotach.forecast.network.NetworkForecaster
  _partial_: true
  network:
    _target_: ???
    _partial_: true
  history: 2
  noise: null # 8 makes a model that draws its own error
  rollout_steps: 2
  rollout_share: 0.3
  mirror: false
  learning_rate: 3e-3
  weight_decay: 0.1
  bfloat16: false
data:
  epoch_batches: 200
trainer:
  max_epochs: 15
