_target_: isotach.retrieval.cnn.SENet
_partial_: true
width: 64
dropout: 0.3
learning_rate: 1e-4
muon: false # true is our default's optimizer, and suits a learning rate near 3e-3
averaging: false # true predicts with a moving average of the weights
