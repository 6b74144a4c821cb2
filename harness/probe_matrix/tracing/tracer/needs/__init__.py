"""Lists what a script needs of PyTorch, which a forecast then looks up for another release."""
