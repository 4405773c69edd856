# @package _global_
# Estimate surface fields from satellite images. The scores to reach are in docs/results.md.
defaults:
  - override /workflow: retrieval
  - override /data: pairs
  - override /model: cddpm
  - _self_

ckpt: ??? # for evaluate
period: test # val, for tuning
cases: null # score only so many samples, evenly spaced
perceptual: true # FID and LPIPS, whose weights come from Hugging Face
thresholds: null # for Brier and fractions skill: {rain:[3,100]}; null follows a target that ends at zero
members: null # to evaluate with other than the checkpoint's
steps: null
trainer:
  max_epochs: null # with no max_steps or max_time, null follows the model and the data
