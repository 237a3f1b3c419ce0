"""Writes TFRecord files byte by byte, with no library, so that MindSpore's environment can do it too."""

import struct


def write(path, examples):
    """Each example is a dict of lists of bytes, floats or integers."""
    path.write_bytes(b"".join(framed(_field(1, b"".join(map(_entry, example.items())))) for example in examples))
    return str(path)


def framed(content):
    length = struct.pack("<Q", len(content))
    return length + _checksum(length) + content + _checksum(content)


def _entry(item):
    name, values = item
    if not values:
        feature = b""
    elif isinstance(values[0], bytes):
        feature = _field(1, b"".join(_field(1, value) for value in values))
    elif isinstance(values[0], float):
        feature = _field(2, _field(1, struct.pack(f"<{len(values)}f", *values)))
    else:
        feature = _field(3, _field(1, b"".join(_varint(value % 2**64) for value in values)))
    return _field(1, _field(1, name.encode()) + _field(2, feature))


def _field(number, content):
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _checksum(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
