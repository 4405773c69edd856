checkpoint:
  _target_: lightning.pytorch.callbacks.ModelCheckpoint
  save_top_k: -1 # every epoch, in checkpoints/
