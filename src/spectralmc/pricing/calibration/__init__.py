"""Fitting a model's parameters to quoted options, with a trained pricer in the model's place."""
