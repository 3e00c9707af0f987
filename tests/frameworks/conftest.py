"""Settings that the frameworks read when they are imported."""

import os

# Without a compiler PyTensor spares a new machine a minute of building. It then runs fused
# operations one element at a time, so they are left apart.
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=,optimizer_excluding=fusion")
os.environ.setdefault("JAX_ENABLE_X64", "1")
