# @package _global_
# Map types that turn pressure fields into the probabilities of station weather.
# France (docs/results.md): Brier skill of at least 0.25, 0.05 and 0.015 for 1, 10 and 20 mm,
# and 0.02 for 1 and 0.5 mi. With 'data.report_ages=[6]', 0.32 for 1 mm, 0.10 for 1 mi and 0.07
# for 0.5 mi.
defaults:
  - /domain: null
  - override /workflow: maptyping
  - override /data: stations
  - override /model: soft_som
  - _self_

ckpt: ??? # for evaluate
period: test # val, for tuning
baselines: [gradient_som, euclidean_som, analogues, mlp] # climatology is always there
data:
  batch_size: 128
  epoch_batches: 100
trainer:
  max_epochs: 12
