# The networks choose bfloat16 themselves, and keep states in float32.
accelerator: cuda
benchmark: true
