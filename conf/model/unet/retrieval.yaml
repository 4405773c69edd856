# @package model
_target_: isotach.retrieval.unet.UNetRegression
_partial_: true
widths: null # null is [32, 48, 64, 96], or [32, 32] for under 200 training samples
dropout: 0.1
learning_rate: 3e-3
weight_decay: 0.2
