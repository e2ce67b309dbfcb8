"""What a model is trained to do: its batches, its model and its evaluation."""
