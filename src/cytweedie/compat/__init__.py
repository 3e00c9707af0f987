"""Other libraries' interfaces. Each module imports its library only when it is imported itself."""
