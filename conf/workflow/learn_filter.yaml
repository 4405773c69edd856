train: isotach.workflows.learn_filter.learn_filter
