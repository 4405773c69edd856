_target_: isotach.retrieval.published_diffusion.DDPM
_partial_: true
width: 64
dropout: 0.2
steps: 1000
members: 1
learning_rate: 1e-4
