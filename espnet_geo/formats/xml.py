"""Parsing XML that comes from anywhere."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lxml import etree

from espnet_geo.errors import InputError
from espnet_geo.files import read_bytes
from espnet_geo.formats.annotation import MAX_ANNOTATION_BYTES

Element = Any  # lxml ships no types
NO_ENTITIES = "declares XML entities, which are refused; write their text in place"


def read_xml(path: Path, root_tag: str, trim: Callable[[bytes], bytes] = bytes) -> Element:
    parser = etree.XMLParser(
        resolve_entities=False, no_network=True, collect_ids=False, remove_comments=True
    )
    data = read_bytes(path, MAX_ANNOTATION_BYTES)
    try:
        root = etree.fromstring(trim(data), parser)
    except etree.XMLSyntaxError as error:
        reason = NO_ENTITIES if b"<!ENTITY" in data else f"is damaged: {error.msg.splitlines()[0]}"
        raise InputError(f"{path}:{error.lineno}: {reason}") from error
    if (dtd := root.getroottree().docinfo.internalDTD) is not None and dtd.entities():
        raise InputError(f"{path}:1: {NO_ENTITIES}")
    if root.tag != root_tag:
        raise InputError(f"{path}:{root.sourceline}: starts with {root.tag}, not {root_tag}")
    return root
