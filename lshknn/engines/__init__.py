"""Where items live. Each engine implements `protocol`, and everything above it is written once."""
