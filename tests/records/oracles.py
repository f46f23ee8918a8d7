"""Records made and taken apart without our code: messages by the protobuf library, frames in plain Python."""

import struct
import tempfile
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_tools import protoc

from unischema_io import make_reader

DATA = Path(__file__).parent.parent / "data"
MAGIC = bytes.fromhex("0a23d7ce")


def _messages(*names):
    protos, pool = Path(__file__).with_name("protos"), descriptor_pool.DescriptorPool()
    with tempfile.NamedTemporaryFile() as compiled:
        assert not protoc.main(["protoc", f"-I{protos}", f"-o{compiled.name}", *map(str, protos.iterdir())])
        for file in descriptor_pb2.FileDescriptorSet.FromString(Path(compiled.name).read_bytes()).file:
            pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Record, Example, Unit = _messages("sagemaker.Record", "example.Example", "mxnet.Unit")


def record(label=None, **features):
    """A SageMaker record of float32 lists, or of the values given as dicts."""

    def value(each):
        return each if isinstance(each, dict) else {"float32": {"values": each}}

    labels = {} if label is None else {"values": value([label])}
    message = Record(features={key: value(each) for key, each in features.items()}, label=labels)
    return message.SerializeToString(deterministic=True)


def example(**features):
    kinds = {bytes: "bytes", float: "float32", int: "int64"}
    lists = {key: {kinds[type(each[0]) if each else int]: {"values": each}} for key, each in features.items()}
    return Example(features={"feature": lists}).SerializeToString(deterministic=True)


def frame(payload, flag=0):
    return MAGIC + struct.pack("<I", flag << 29 | len(payload)) + payload + bytes(-len(payload) % 4)


def split_frames(parts):
    flags = [1, *[2] * (len(parts) - 2), 3] if len(parts) > 1 else [0]
    return b"".join(map(frame, parts, flags))


def dmlc_frames(payload):
    cuts = [at for at in range(0, len(payload), 4) if payload[at : at + 4] == MAGIC]
    return split_frames([payload[a + 4 : b] for a, b in zip([-4, *cuts], [*cuts, len(payload)], strict=True)])


def _crc_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 * (crc & 1))
    return crc


_CRC_TABLE = list(map(_crc_of_byte, range(256)))


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 0xFF]
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def tf_frame(payload, length=None):
    header = struct.pack("<Q", len(payload) if length is None else length)
    return header + struct.pack("<I", masked_crc(header)) + payload + struct.pack("<I", masked_crc(payload))


def payloads(path):
    """Of a plain file whose records are whole."""
    data, at = Path(path).read_bytes(), 0
    while at < len(data):
        is_recordio = data[at : at + 4] == MAGIC
        (length,) = struct.unpack_from("<I", data, at + 4 * is_recordio)
        start = at + (8 if is_recordio else 12)
        yield data[start : start + length]
        at = start + length + (-length % 4 if is_recordio else 4)


def read_rows(source, **options):
    with make_reader(source, **{"shuffle": False, "reader_pool_type": "dummy", **options}) as reader:
        return list(reader)


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else b"".join(content))
    return path


def data_files(folder):
    return sorted(path for path in Path(folder).rglob("part-*") if path.suffix != ".idx")
