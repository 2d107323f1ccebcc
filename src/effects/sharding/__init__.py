"""Dividing a whole batch's graph between shards. Pure: graphs in, graphs out.

`splitting` decides the result: each fold over the batch becomes one part for each shard, and the
parts meet in a fixed tree. `slicing` and `stages` only decide who computes which part, and change
no bit. All else in the graph stays as it was, so random indices and denominators are global.
"""
