"""The names that the commands import."""

from faust_ext.adapters.faust.control_topic import control_topic_name
from faust_ext.core.scheduling.control_records import Control, Place, decode_control, encode_control

__all__ = ["Control", "Place", "control_topic_name", "decode_control", "encode_control"]
