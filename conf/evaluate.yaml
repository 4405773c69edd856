defaults:
  - base
  - data: null # an experiment chooses these three
  - model: null
  - workflow: null
  - experiment: forecast
  - logger: csv
  - search: null
  - _self_

seed: 0
model_class: null # the import path of your own model's or network's class
scores: null # import paths of your own scores
