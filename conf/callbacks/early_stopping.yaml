early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val_loss
  patience: 5
  strict: false # the published maps, and a region's types, have no validation loss
