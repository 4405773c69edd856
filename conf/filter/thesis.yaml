_target_: isotach.assimilation.filters.ThesisFilter
members: 20
radius: 3 # grid cells
form: observation # or increment, or state
first_steps: 180
first_noise: null # null is the observation error; the thesis has 0.01 for both
