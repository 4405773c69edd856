_target_: isotach.assimilation.filters.EnKF
members: 20
cutoff_km: null # null follows the model's residuals and the spacing of the observations
inflation: adaptive # or a factor
model_error: 1.0
static_share: null # null follows the model's skill
residuals: 128
