_target_: isotach.retrieval.cnn.CNN
_partial_: true
width: 64
dropout: 0.3
learning_rate: 1e-4
