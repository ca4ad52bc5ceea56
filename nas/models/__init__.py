"""Networks as torch modules: building, inheriting weights, pretrained starts, saving and export."""
