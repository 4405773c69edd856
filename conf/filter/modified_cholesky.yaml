_target_: isotach.assimilation.filters.ModifiedCholesky
members: 20
inflation: adaptive # or a factor on the background
analysis_inflation: 1.0
rtps: 0.0
rtpp: 0.0
rotate: false
model_error: 1.0
static_share: null # null follows the model's skill
residuals: 128
first_spread: null # null starts from random earlier states
widest: null # standard deviations that a member may stray from the median; null is 3, inf is any
merge: null # false keeps the observations of one cell apart, however many there are
learned: null # false ignores what learn_filter stored with the model
radius: 3 # grid cells
ridge: 0.7
