_target_: isotach.data.pairs.gaps.GapsDataModule
path: null # gridded fields; null is the simulated atmosphere
variables: null
levels: null
box: null
val_from: null
test_from: null
patch: 64 # points a side
patches: 256 # in validation, and in the test
batch_size: null # null is 8, or 32 on a GPU
epoch_batches: 100
memory_gb: 2
workers: null # processes that read ahead; null is 2 for data on disk, and else 0
prefetch: null # batches for each worker; null is 2
pin_memory: null # null is true on a GPU
