"""Design matrices, links, and the fit at one power."""
