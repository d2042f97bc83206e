"""Glow's process-wide switches. Only those that convert and clip to float16 change what is compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

_values: dict[str, Any] = {"backend": "Interpreter", "devices": -1, "blocklist": []}


def _accessors(name: str) -> tuple[Callable[[Any], None], Callable[[], Any]]:
    return partial(_values.__setitem__, name), partial(_values.get, name, False)


def _switch(name: str) -> tuple[Callable[[], None], Callable[[], None], Callable[[], bool]]:
    change, read = _accessors(name)
    return partial(change, True), partial(change, False), read


setGlowBackend, getGlowBackendName = _accessors("backend")
setGlowBackendNumDevices, getGlowBackendNumDevices = _accessors("devices")
setFusionBlocklist, getFusionBlocklist = _accessors("blocklist")
enableFusionPass_DO_NOT_USE_THIS, disableFusionPass, getFusionPassEnabled = _switch("fusion")
enable_convert_to_fp16, disable_convert_to_fp16, get_convert_to_fp16 = _switch("fp16")
enable_clip_fp16, disable_clip_fp16, get_clip_fp16 = _switch("clip")
enable_convert_fused_to_fp16, disable_convert_fused_to_fp16, get_convert_fused_to_fp16 = _switch("fused")


def clearFusionBlocklist() -> None:
    setFusionBlocklist([])
