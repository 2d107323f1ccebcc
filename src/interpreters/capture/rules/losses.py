"""Losses and their gradients. Those not here are composed by PyTorch of simpler operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from effects.graph import DType, Value, ops
from effects.numerics import functions as f
from interpreters.capture.rules.arithmetic import sign
from interpreters.capture.rules.rule import Call, Kind, table

_NONE, _MEAN = 0, 1  # ATen's codes for `reduction`; the third is the sum

Elementwise = Callable[..., Value]


def _reduced(losses: Value, reduction: int) -> Value:
    if reduction == _NONE:
        return losses
    return ops.mean(losses) if reduction == _MEAN else ops.reduce_sum(losses)


def _spread(gradient: Value, slopes: Value, reduction: int) -> Value:
    return slopes * (gradient / slopes.type.count if reduction == _MEAN else gradient)


def _forward(loss: Elementwise) -> Callable[..., Value]:
    def rule(call: Call, x: Value, target: Value, reduction: int, *settings: float) -> Value:
        return _reduced(loss(x.astype(call.dtype), target.astype(call.dtype), *settings), reduction)

    return rule


def _backward(slope: Elementwise) -> Callable[..., Value]:
    def rule(
        call: Call, gradient: Value, x: Value, target: Value, reduction: int, *settings: float
    ) -> Value:
        slopes = slope(x.astype(call.dtype), target.astype(call.dtype), *settings)
        return _spread(gradient.astype(call.dtype), slopes, reduction)

    return rule


def _smooth_l1(x: Value, target: Value, beta: float) -> Value:
    gap = abs(x - target)
    return ops.select(gap < beta, 0.5 * gap * gap / beta, gap - 0.5 * beta)


def _smooth_l1_slope(x: Value, target: Value, beta: float) -> Value:
    gap = x - target
    return ops.select(abs(gap) >= beta, sign(gap), gap / beta)


def _huber(x: Value, target: Value, delta: float) -> Value:
    gap = abs(x - target)
    return ops.select(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))


def _weighted(x: Value, weight: Value | None) -> Value:
    return x if weight is None else x * weight.astype(x.dtype)


def _binary(call: Call, x: Value, target: Value, weight: Value | None, reduction: int) -> Value:
    for name, each in (("input", x), ("target", target)):
        call.require((each >= 0) & (each <= 1), f"an element of the {name} is not between 0 and 1")
    hit, miss = (ops.maximum(each, -100) for each in (f.log(x), f.log1p(-x)))
    return _reduced(_weighted((target - 1) * miss - target * hit, weight), reduction)


def _binary_backward(
    _: Call, gradient: Value, x: Value, target: Value, weight: Value | None, reduction: int
) -> Value:
    slopes = (x - target) / ops.maximum((1 - x) * x, 1e-12)
    return _spread(gradient, _weighted(slopes, weight), reduction)


def _binary_logits(
    call: Call, x: Value, y: Value, weight: Value | None, positive: Value | None, reduction: int
) -> Value:
    x, y = x.astype(call.dtype), y.astype(call.dtype)
    surprise = f.softplus(-x)
    if positive is not None:
        surprise = surprise * ((positive.astype(call.dtype) - 1) * y + 1)
    return _reduced(_weighted((1 - y) * x + surprise, weight), reduction)


def _labelled(x: Value, labels: Value) -> tuple[int, Value]:
    """The axis of classes, and the labels with extent 1 along it."""
    axis = min(len(x.shape) - 1, 1)
    shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    return axis, ops.reshape(labels.astype(DType.I64), shape)


def _label_weights(labels: Value, weight: Value | None, ignored: int, dtype: DType) -> Value:
    chosen = ops.constant(1, dtype) if weight is None else ops.take(weight, labels)
    return ops.select(ops.equal(labels, ignored), 0, chosen)


def _require_labels(call: Call, labels: Value, classes: int, excused: Value | bool = False) -> None:
    valid = ((labels >= 0) & (labels < classes)) | excused
    call.require(valid, f"a label is outside the {classes} classes")


def _nll(
    call: Call, x: Value, target: Value, weight: Value | None, reduction: int, ignored: int
) -> tuple[Value, Value]:
    axis, labels = _labelled(x, target)
    skipped = ops.equal(labels, ignored)
    _require_labels(call, labels, x.shape[axis], skipped)
    weights = _label_weights(labels, weight, ignored, x.dtype)
    losses = ops.select(skipped, 0, -ops.take_along(x, labels, axis) * weights)
    total = ops.reduce_sum(weights)
    if reduction == _NONE:
        return losses, total
    return ops.reduce_sum(losses) / total if reduction == _MEAN else ops.reduce_sum(losses), total


def _nll_backward(_: Call, gradient: Value, x: Value, target: Value, *settings: Any) -> Value:
    weight, reduction, ignored, total = settings
    axis, labels = _labelled(x, target)
    if reduction == _NONE:
        gradient = ops.reshape(gradient, labels.shape)
    elif reduction == _MEAN:
        gradient = gradient / total
    chosen = ops.equal(ops.coordinate(x.shape, axis).astype(DType.I64), labels)
    slopes = -gradient * _label_weights(labels, weight, ignored, x.dtype)
    return ops.select(chosen & ops.not_equal(labels, ignored), slopes, 0)


def _margins(x: Value, target: Value, margin: float) -> tuple[Value, Value, Value]:
    """By how much each wrong class intrudes on the margin; which class is right; the labels."""
    x = ops.reshape(x, (-1, x.shape[-1] if x.shape else 1))
    _, labels = _labelled(x, target)
    right = ops.equal(ops.iota(x.shape[1], DType.I64), labels)
    intrusion = ops.maximum(margin - ops.take_along(x, labels, 1) + x, 0)
    return ops.select(right, 0, intrusion), right, labels


def _multi_margin(call: Call, x: Value, target: Value, *settings: Any) -> Value:
    order, margin, weight, reduction = settings
    intrusion, _, labels = _margins(x, target, margin)
    _require_labels(call, labels, intrusion.shape[1])
    terms = intrusion if order == 1 else intrusion * intrusion
    return _reduced(ops.mean(terms * _label_weights(labels, weight, -1, x.dtype), 1), reduction)


def _multi_margin_backward(_: Call, gradient: Value, x: Value, y: Value, *settings: Any) -> Value:
    order, margin, weight, reduction = settings
    intrusion, right, labels = _margins(x, y, margin)
    rows, classes = intrusion.shape
    slopes = sign(intrusion) if order == 1 else 2 * intrusion
    slopes = slopes * _label_weights(labels, weight, -1, x.dtype) / classes
    slopes = ops.select(right, -ops.reduce_sum(slopes, 1, keepdims=True), slopes)
    return slopes * ops.reshape(gradient / rows if reduction == _MEAN else gradient, (-1, 1))


RULES = table(
    Kind.COMPUTE,
    {
        "mse_loss": _forward(lambda x, y: (x - y) * (x - y)),
        "mse_loss_backward": _backward(lambda x, y: 2 * (x - y)),
        "smooth_l1_loss": _forward(_smooth_l1),
        "smooth_l1_loss_backward": _backward(_smooth_l1_slope),
        "huber_loss": _forward(_huber),
        "huber_loss_backward": _backward(lambda x, y, delta: ops.clamp(x - y, -delta, delta)),
        "soft_margin_loss": _forward(lambda x, y: f.softplus(-x * y)),
        "soft_margin_loss_backward": _backward(lambda x, y: -y * f.sigmoid(-x * y)),
        "binary_cross_entropy": _binary,
        "binary_cross_entropy_backward": _binary_backward,
        "binary_cross_entropy_with_logits": _binary_logits,
        "nll_loss_forward nll_loss2d_forward": _nll,
        "nll_loss_backward nll_loss2d_backward": _nll_backward,
        "multi_margin_loss": _multi_margin,
        "multi_margin_loss_backward": _multi_margin_backward,
    },
)
