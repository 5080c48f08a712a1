"""The model key: measurements with different keys never share an oracle."""

import re

from pydantic import BaseModel, ConfigDict

from kernel_pipeline.runtime.values import digest

KEY_COLUMNS = ("op_type", "variant", "dtype", "layout", "device", "family")


class ModelKey(BaseModel):
    model_config = ConfigDict(frozen=True)

    op_type: str
    variant: str | None = None
    dtype: str | None = None
    layout: str | None = None
    device: str
    family: str

    def __str__(self) -> str:
        """Safe as a file name and a partition key, whatever a user's file held."""
        parts = (getattr(self, name) for name in KEY_COLUMNS)
        return ".".join(safe_name(part) for part in parts if part)


def safe_name(text: str, length: int = 40) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", text).strip("-")
    # The digest keeps two texts apart that would otherwise get one name.
    return (
        text
        if safe == text and len(text) <= length
        else f"{safe[: length - 7]}-{digest(text)[:6]}".lstrip("-")
    )


KEY_PARTS = ("op_type", "variant", "dtype", "layout", "family")
