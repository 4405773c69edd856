_target_: isotach.data.pairs.gaps.GapsDataModule
path: null # gridded fields; null is the simulated atmosphere
variables: null
levels: null
box: null
val_from: null
test_from: null
patch: 64 # points a side
patches: 256 # in validation, and in the test
batch_size: 8
epoch_batches: 100
memory_gb: 2
