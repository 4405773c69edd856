train: isotach.workflows.maptyping.train_maptyping
evaluate: isotach.workflows.maptyping.evaluate_maptyping
