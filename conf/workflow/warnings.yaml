evaluate: isotach.workflows.chain.chain
