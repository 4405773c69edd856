defaults:
  - base
  - _self_

workflow:
  predict: isotach.workflows.predict.predict
ckpt: ??? # for warnings, also a glob or a list, with one model for each domain
input: ???
model_class: null # the import path of your own model's class
start: null # a forecast starts from the input's last time, and warnings from its first
lead_hours: null # 120 for a forecast, and 54 for warnings
boundary: null # for a regional forecast model: fields that give its rim, and its forcing
members: null # of a forecast: the input's, or 20 if the model draws them; of retrieval: the checkpoint's
format: null # of a forecast: netcdf, which null is too, or zarr
# Station reports. Those up to the start sharpen the warnings of a model that was trained with
# data.report_ages. With later ones, warnings are replayed beside the observed weather.
observations: null
utc_offset: null
# For a retrieval model:
center: null # [lat, lon] of raw images that have no best track
steps: null
thin: null # write every so many rows and columns as observations for the filter
seed: 0
