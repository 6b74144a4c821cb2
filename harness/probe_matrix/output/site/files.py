"""The files of data that a page loads: beside it in a site, and inside it in a run's report."""

from __future__ import annotations

import base64
import hashlib
import re
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from probe_matrix.output.site.numbering import inert_json
from probe_matrix.store.atomic import write_atomically

# A page on file:// may not fetch JSON, but it may load a script.
_OPENING = b"document.currentScript.shard="


@dataclass
class DataFiles:
    folder: Path | None  # None for a single page.
    texts: dict[str, str] = field(default_factory=dict)  # By name. In a site they are empty.

    def store(self, value: object) -> str:
        """A file is named after its content, so no cache can serve an outdated one."""
        text = inert_json(value)
        if self.folder is None:
            name = _name_of(text.encode())
            self.texts[name] = text
            return name
        # Compressed, the site has a fifth of the size. A host limits that, and an upload's time.
        content = b'%s"%s"' % (_OPENING, base64.b64encode(zlib.compress(text.encode())))
        name = _name_of(content)
        write_atomically(self.folder / name, content)
        self.texts[name] = ""
        return name


def remove_data(folder: Path, but: Collection[str]) -> None:
    """A name that matches the content's hash proves that we wrote the file."""
    for file in (folder / "data").glob("*.js"):
        name = f"data/{file.name}"
        if name not in but and re.fullmatch(r"[0-9a-f]{16}", file.stem):
            with suppress(OSError):
                content = file.read_bytes()
                if content.startswith(_OPENING) and _name_of(content) == name:
                    file.unlink()


def _name_of(content: bytes) -> str:
    return f"data/{hashlib.sha256(content).hexdigest()[:16]}.js"
