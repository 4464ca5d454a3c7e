"""RBF networks. ``network`` lays out and evaluates the units, and ``training`` moves them."""
