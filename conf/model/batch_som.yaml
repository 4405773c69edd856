_target_: isotach.maptyping.batch_som.BatchSOMTyping
_partial_: true
distance: gradient # or euclidean
rows: 8
columns: 8
types: 20 # for each map; null makes each neuron a type
by_month: true # false is one map for the whole year
topology: hexagonal # or rectangular
toroidal: false
start: pca # or random
epochs: 20
report_weight: 0.9 # with data.report_ages, a report counts for this × exp(−age / report_hours)
report_hours: 48
