"""Adds the ``ext_*`` settings to one app's configuration."""

import difflib
from typing import Any

from faust.types.settings import params, sections

from faust_ext.adapters.compat import check_configuration
from faust_ext.common.checks import unknown_name
from faust_ext.settings import SETTINGS, Settings


class _Param(params.Param[Any, Any]):
    """One ``ext_*`` setting, in the form that Faust's settings class expects."""

    def prepare_set(self, conf: Any, value: Any) -> Any:
        setting = SETTINGS[self.name]
        return setting.default if value is None else setting.check(self.name, value)

    def prepare_init_default(self, conf: Any, value: Any) -> Any:
        return value


def _check_name(name: str) -> None:
    if name.startswith("ext_") and name not in SETTINGS:
        raise unknown_name("setting", name, SETTINGS)


def _check_environment(conf: Any) -> None:
    prefix = conf._env_prefix.rstrip("_") + "_" if conf._env_prefix else ""
    known = [prefix + name.upper() for name in SETTINGS]
    for name in conf.env:
        # Other programs use EXT_ too, so only a near miss is taken for a misspelling.
        ours = name.startswith(prefix + "EXT_") and name not in known
        if ours and difflib.get_close_matches(name, known, n=1, cutoff=0.87):
            raise unknown_name("environment variable", name, known)


def _settings_class(base: Any) -> Any:
    def on_init(self: Any, id: str, **options: Any) -> None:
        for name in options:
            _check_name(name)
        base.on_init(self, id, **options)
        _check_environment(self)

    def post_init(self: Any) -> None:
        base.__post_init__(self)
        # Reading them here must not make Faust warn of a later assignment.
        accessed = set(self._accessed)
        check_configuration(self)
        self._accessed.intersection_update(accessed)

    def set_attribute(self: Any, name: str, value: Any) -> None:
        _check_name(name)
        base.__setattr__(self, name, value)

    members: dict[str, Any] = {
        name: _Param(
            name=name,
            env_name=name.upper(),
            default=setting.default,
            section=sections.Extension,
            help=setting.help,
        )
        for name, setting in SETTINGS.items()
    }
    members.update(on_init=on_init, __post_init__=post_init, __setattr__=set_attribute)
    return type(base)("Settings", (base,), members)


def add_settings(app: Any) -> None:
    app.Settings = _settings_class(app.Settings)
    conf = app._conf
    if conf is not None:
        loaded = app._load_settings()
        assigned = {name: value for name, value in vars(conf).items() if name.startswith("ext_")}
        conf.__class__ = app.Settings
        for name in SETTINGS:
            setattr(conf, name, getattr(loaded, name))
        for name, value in assigned.items():
            setattr(conf, name, value)
        conf.__post_init__()
    elif not isinstance(app._config_source, str):
        # A trial load reports mistakes at once, and leaves config_from_object open.
        app._load_settings()


def settings_of(app: Any) -> Settings:
    """Asking makes Faust finish its configuration, so not before the app starts."""
    settings: Settings = app.conf
    return settings
