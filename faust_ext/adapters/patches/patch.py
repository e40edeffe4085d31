"""The form of an entry in the list of patches."""

from enum import Enum
from typing import NamedTuple


class Kind(Enum):
    """How a patch is made. The value says what we do with its names."""

    REPLACED = "replaces on an instance"
    OVERRIDDEN = "overrides in a subclass"
    #: The names are ``__class__``.
    CLASS_SWAPPED = "changes on an instance"
    #: A field of an instance is assigned, or changed in place.
    WRITTEN = "writes"
    #: An object of ours is put where upstream expects one of this class, and has these methods.
    IMITATED = "stands in for"
    #: The request classes of Kafka's protocol leave these names for subclasses to define.
    DECLARED = "defines in a subclass"
    #: The attributes are ours, so they are not named.
    ADDED = "keeps attributes of its own on"
    #: Through upstream's public means of registration.
    REGISTERED = "registers through"
    SUPPLIED = "supplies"


class Patch(NamedTuple):
    """One change to the objects of one upstream class."""

    #: The module that makes it, inside ``faust_ext``.
    module: str
    kind: Kind
    #: The upstream class, as ``module:Class``, or a module.
    owner: str
    #: Its attributes, separated by spaces.
    names: str
    reason: str
    #: Other upstream code that the patch copies or counts on, each as ``module:Class.name``.
    relies_on: tuple[str, ...] = ()
