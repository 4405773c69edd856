defaults:
  - base
  - _self_

workflow:
  predict: isotach.workflows.predict.predict
ckpt: ???
input: ???
model_class: null # the import path of your own model's class
start: null # by default, the input's last time
lead_hours: 120
