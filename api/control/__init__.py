"""The control plane: admitting runs, owning and taking them over, and delivering decisions to them."""
