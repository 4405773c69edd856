# @package _global_
defaults:
  - override /hydra/sweeper: optuna

search:
  trials: 20 # in all, counting earlier runs and other workers
  workers: 1 # trials at once, with a launcher that runs jobs side by side
  storage: null # an Optuna URL; null is study.db in out
  name: isotach
  prune: true
