evaluate: isotach.workflows.assimilate.assimilate
