defaults:
  - base
  - experiment: forecast
  - _self_

seed: 0
ckpt: ???
model_class: null # the import path of your own model's class
