"""The layers that all models share."""
