"""What distance-based models choose for themselves: the norm, kernel, width and penalty."""
