"""Makes the enumerations in requests.pxd available to Python."""
