"""Files of framed records: SageMaker's RecordIO-protobuf, MXNet's .rec and TFRecord.

A dialect says where each field lies in a record, and a carrier turns the field's column into lists of
numbers or strings, and back. Framing, parsing and encoding are native, and shared by all of them.
"""
