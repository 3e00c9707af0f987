"""The enumerations that Python shares with the kernels; interface.pxd declares them."""
