"""What every estimator is made of: scikit-learn's conventions, fitted state and labels."""
