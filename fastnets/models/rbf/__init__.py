"""RBF networks: the estimators, their hidden layer, and the solvers for their weights."""
