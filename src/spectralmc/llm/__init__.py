"""Language-model inference with the same logits on every device and in every batch."""
