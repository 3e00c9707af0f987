"""The distribution: its deviance, density, tails and sampling."""
