"""What a pool and its children send each other. Each message is a header and a pickle."""

import enum
import struct

CHILD_NAME = "faust_ext ProcessPool"

#: A call's number, and the length of the pickled function, arguments and keyword arguments.
REQUEST = struct.Struct("=QQ")
#: The call's number, the length of the pickle, the ``Result``, and the seconds that it took.
ANSWER = struct.Struct("=QQBf")


class Result(enum.IntEnum):
    """How a call ended in the child."""

    #: The pickle is the value.
    RETURNED = 0
    #: The pickle is the error, and its traceback as text.
    RAISED = 1
    #: The pool took it back before it began. There is no pickle.
    WITHDRAWN = 2
    #: It has not begun, since the child must first import a module. The data is that one's name.
    NEEDS_IMPORT = 3
