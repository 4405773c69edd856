# @package _global_
# Train a transition model and score it by lead.
# ERA5 msl (docs/results.md): RMSE at most 1.25 hPa at 6 h, and 3.9 hPa at 24 h.
defaults:
  - override /workflow: forecast
  - override /data: fields
  - override /model: unet
  - _self_

ckpt: null # for evaluate
forecast: null # or someone else's forecasts, or both
name: null # of those, in the table
period: test # val, for tuning
max_lead_hours: 120
regions: null # boxes to score, beside north, tropics and south: {alps:[44,48,5,16]}
thresholds: null # for Brier scores: {pr:[1,10]}
members: null # of a model that draws its own error; null is 8 to 32, by the size of the data
every: null # score from every so many times; null is all
