"""A fitted model: its covariance, predictions, tables and saved form."""
