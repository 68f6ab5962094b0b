"""Data for the inputs of a random program, chosen by how their names begin. `tcc` seeds the others.

real   standard normal
whole  small whole numbers, with which most arithmetic is exact and there are many ties
bits   integers from the whole range of their type, its ends among them
_wild  after one of those, a few elements are infinite or NaN
"""

import re
import zlib

import numpy as np

DECLARATION = re.compile(
    r"^(?:input|weights|state) ((real|whole|bits)(_wild)?\d+): (\w+)(?:\[(.*)\])?$", re.MULTILINE
)


def integers(chance, flavour, element, shape):
    dtype = np.dtype(f"{element[0]}{int(element[1:]) // 8}")
    limits = np.iinfo(dtype)
    small = chance.integers(max(-3, limits.min), 4, shape, dtype)
    if flavour == "whole":
        return small
    anything = chance.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    ends = chance.choice(np.array([limits.min, limits.max], dtype), shape)
    roll = chance.random(shape)
    return np.where(roll < 0.1, ends, np.where(roll < 0.3, small, anything))


def floats(chance, flavour, wild, element, shape):
    values = np.array(chance.normal(size=shape) if flavour == "real" else chance.integers(-3, 4, shape), "f8")
    specials = [np.nan] if element == "f8e4m3" else [np.nan, np.inf, -np.inf, -np.inf]
    for _ in range(chance.integers(1, 4) if wild and values.size else 0):
        values.flat[chance.integers(values.size)] = chance.choice(specials)
    return values


def inputs_for(text):
    sizes, arrays = dict(re.findall(r"-D (\w+)=(\d+)", text)), {}
    for name, flavour, wild, element, extents in DECLARATION.findall(text):
        chance = np.random.default_rng(zlib.crc32(name.encode()))
        shape = [int(sizes.get(extent, extent)) for extent in re.findall(r"(?:^|, )(\w+)", extents)]
        if element == "bool":
            arrays[name] = np.array(chance.random(shape) < (0.5 if flavour == "whole" else 0.97))
        elif element[0] in "iu":
            arrays[name] = np.array(integers(chance, flavour, element, shape))
        else:
            arrays[name] = floats(chance, flavour, wild, element, shape)
    return arrays
