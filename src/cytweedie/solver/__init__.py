"""The fit at one power, from sums over chunks of rows."""
