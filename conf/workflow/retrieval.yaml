train: isotach.workflows.retrieval.train_retrieval
evaluate: isotach.workflows.retrieval.evaluate_retrieval
