# @package _global_
# Train a transition model and score it by lead.
# ERA5 msl (docs/results.md): RMSE at most 1.25 hPa at 6 h, and 3.9 hPa at 24 h.
defaults:
  - override /workflow: forecast
  - override /data: fields
  - override /model: unet
  - _self_

ckpt: ??? # for evaluate
max_lead_hours: 120
