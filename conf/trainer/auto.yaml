# Any argument of lightning.Trainer may be added. auto is a CUDA GPU if there is one.
accelerator: auto
