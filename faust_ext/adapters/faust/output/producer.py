"""Another name for ``faust_ext.adapters.faust.producer``."""

from faust_ext.adapters.faust.producer import Producer as Producer
