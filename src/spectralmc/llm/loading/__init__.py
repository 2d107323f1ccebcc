"""From a Hugging Face folder to checked weights on the device."""
