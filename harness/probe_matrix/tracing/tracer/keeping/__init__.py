"""Keeps each distinct call for a dry run, with where its tensors would be if the model moved."""
