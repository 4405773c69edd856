learning_rate:
  _target_: lightning.pytorch.callbacks.LearningRateMonitor
  logging_interval: epoch
