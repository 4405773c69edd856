# @package _global_
model:
  _target_: isotach.forecast.unet.UNetForecaster
  _partial_: true
  widths: [32, 48, 64, 96]
  history: 2
  noise: null # 8 makes a model that draws its own error
  dropout: 0.1
  rollout_steps: 2
  rollout_share: 0.3
  mirror: true
  learning_rate: 3e-3
  weight_decay: 0.1
  bfloat16: true
data:
  epoch_batches: 200
trainer:
  max_epochs: 15
