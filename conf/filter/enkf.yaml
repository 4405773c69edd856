_target_: isotach.assimilation.filters.EnKF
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
lag: null # a smoother, which also updates so many earlier analyses
merge: null # false keeps the observations of one cell apart, however many there are
learned: null # false ignores what learn_filter stored with the model
cutoff_km: null # null follows the model's residuals and the observations' spacing; inf is none
long_cutoff_km: null # for the broad scales; null follows the gaps of the network, if cutoff_km is null
radius: null # or, in grid cells, the radius of a like Gaussian
vertical_cutoff: null # in scale heights
