"""Protobuf message classes. They are built at run time, since generated code is tied to one version of the library."""

from typing import Any


def message_class(schema: dict[str, list[str]]) -> Any:
    """The class of the first message in `schema`. A field is written as in proto2: ``"repeated int64 dims = 1"``.

    A message's fields with the label ``oneof`` exclude each other, under the name ``kind``.
    """
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="cellnet.proto", syntax="proto2")
    for name, fields in schema.items():
        message = file.message_type.add(name=name)
        for label, kind, field, _, number in map(str.split, fields):
            typed: Any = (
                {"type": "TYPE_MESSAGE", "type_name": kind} if kind in schema else {"type": f"TYPE_{kind.upper()}"}
            )
            if label == "oneof":
                label, typed["oneof_index"] = "optional", 0
                if not message.oneof_decl:
                    message.oneof_decl.add(name="kind")
            message.field.add(name=field, number=int(number), label=f"LABEL_{label.upper()}", **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(next(iter(schema))))
