_target_: isotach.maptyping.batch_som.BatchSOMTyping
_partial_: true
distance: gradient # or euclidean
rows: 8
columns: 8
types: 20 # for each month
topology: hexagonal # or rectangular
toroidal: false
start: pca # or random
epochs: 20
