defaults:
  - base
  - data: null # an experiment chooses these three
  - model: null
  - workflow: null
  - experiment: forecast
  - optimizer: null # null is the model's own, and its own schedule
  - scheduler: null
  - callbacks: null
  - logger: csv
  - search: null
  - _self_

seed: 0
init: null # a checkpoint to fine-tune
model_class: null # the import path of its class or its network's, if that is your own
scores: null # import paths of your own scores
