# @package _global_
model:
  _target_: isotach.forecast.thesis.ThesisForecaster
  _partial_: true
  kernel_height: 4
  kernel_width: 4
  slope: 0.1
  learning_rate: 2e-4
  patience: 5
data:
  batch_size: 32
  same_hour_batches: true
trainer:
  max_epochs: 100
