_target_: isotach.data.pairs.datamodule.PairsDataModule
path: null # (sample, y, x), as isotach prepare writes it; null is simulated storms
inputs: null # variables, lat or lon; null is infrared
targets: null # null is all others
split: storm # or frame, as in the paper, which is leaky
fold: 0 # which fifth is the test
split_seed: 0
augment: null # the inputs to augment; null is infrared
mirror_south: false # show southern samples as their northern mirror image
bounds: null # of the targets, such as {rain:[0,null]}; null follows the CF name and the data
batch_size: null # null is 8, or 32 on a GPU
epoch_batches: 100 # null is one pass
memory_gb: 2
workers: null # processes that read ahead; null is 2 for data on disk, and else 0
prefetch: null # batches for each worker; null is 2
pin_memory: null # null is true on a GPU
