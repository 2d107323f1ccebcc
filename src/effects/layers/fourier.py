"""The discrete Fourier transform, built of small matrix products. It is never normalised here.

A length is split by Cooley and Tukey's rule at its largest factor up to 32. A length that has no
such factor is one product if it is at most 256, and otherwise Bluestein's convolution.
"""

from __future__ import annotations

from effects.graph import DType, Value, ops
from effects.layers.complex import Complex, Number, bilinear, each_part, partwise
from effects.numerics.functions import sincos_pi

_RADIX = 32
_DIRECT = 256


def fourier(x: Number, axis: int, *, inverse: bool = False) -> Complex:
    rows = partwise(lambda part: ops.move_axis(part, axis, -1), x)
    if inverse:
        return _moved(_transformed(Complex.of(rows).conjugate()).conjugate(), -1, axis)
    return _moved(_transformed(rows), -1, axis)


def inverse_real(half: Complex, axis: int, length: int) -> Value:
    """The real signal whose spectrum begins with `half`, times `length`."""
    frequency = ops.iota(length, ops.index_type(2 * length))
    mirrored = ops.minimum(frequency, length - frequency)
    whole = each_part(lambda part: ops.take(ops.move_axis(part, axis, -1), mirrored, -1), half)
    imag = ops.select(frequency > mirrored, whole.imag, -whole.imag)
    imag = ops.select(ops.equal(ops.remainder(2 * frequency, length), 0), 0, imag)
    return ops.move_axis(_transformed(Complex(whole.real, imag)).real, -1, axis)


def _moved(z: Complex, source: int, destination: int) -> Complex:
    return each_part(lambda part: ops.move_axis(part, source, destination), z)


def _roots(powers: Value, order: int, dtype: DType) -> Complex:
    """exp(-2 pi i powers / order), rounded from binary64."""
    sine, cosine = sincos_pi(ops.iota(order, DType.F64) * -2 / order)
    index = ops.remainder(powers, order)
    return Complex(ops.take(cosine.astype(dtype), index), ops.take(sine.astype(dtype), index))


def _products(rows: int, columns: int) -> Value:
    shape, dtype = (rows, columns), ops.index_type(rows * columns)
    return ops.coordinate(shape, 0, dtype) * ops.coordinate(shape, 1, dtype)


def _transformed(x: Number) -> Complex:
    """Along the last axis."""
    *outer, length = x.shape
    radix = max(factor for factor in range(1, _RADIX + 1) if length % factor == 0)
    if radix == 1 and length > _DIRECT:
        return _bluestein(Complex.of(x))
    if radix in (1, length):
        matrix = _roots(_products(length, length), length, x.dtype)
        rows = bilinear(lambda left, right: ops.matmul(ops.unsqueeze(left, -2), right), x, matrix)
        return each_part(lambda part: ops.reshape(part, x.shape), rows)
    rest = length // radix

    def split(part: Value) -> Value:
        return ops.transpose(ops.reshape(part, (*outer, radix, rest)))

    columns = _transformed(partwise(split, x))
    turned = columns * _roots(_products(rest, radix), length, x.dtype)
    spectrum = _transformed(each_part(ops.transpose, turned))
    return each_part(lambda part: ops.reshape(ops.transpose(part), x.shape), spectrum)


def _bluestein(z: Complex) -> Complex:
    *outer, length = z.shape
    size = 1 << (2 * length - 2).bit_length()

    def chirp(positions: Value) -> Complex:
        return _roots(positions * positions, 2 * length, z.dtype)

    window = chirp(ops.iota(length, DType.I64))
    around = ops.iota(size, DType.I64)
    kernel = _transformed(chirp(ops.minimum(around, size - around)).conjugate())
    widths = [(0, 0)] * len(outer) + [(0, size - length)]
    spectrum = _transformed(each_part(lambda part: ops.pad(part, widths), z * window)) * kernel
    convolved = _transformed(spectrum.conjugate()).conjugate()
    return each_part(lambda part: ops.narrow(part, -1, 0, length) / size, convolved) * window
