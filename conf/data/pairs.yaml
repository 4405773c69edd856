_target_: isotach.data.pairs.datamodule.PairsDataModule
path: null # (sample, y, x), as isotach prepare writes it; null is simulated storms
inputs: null # variables, lat or lon; null is infrared
targets: null # null is all others
split: storm # or frame, as in the paper, which is leaky
fold: 0 # which fifth is the test
split_seed: 0
augment: null # the inputs to augment; null is infrared
mirror_south: false # show southern samples as their northern mirror image
batch_size: 8
epoch_batches: 100 # null is one pass
memory_gb: 2
