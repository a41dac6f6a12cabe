"""A restricted YAML loader for config files and `brand.yaml`, with errors that name the file and line."""

import re
from pathlib import Path
from typing import Any

import yaml

from storefront.errors import StorefrontError, describe_error

MAX_BYTES = 100_000
MAX_DEPTH = 20


class _Loader(yaml.SafeLoader):
    """Resolves only JSON-style numbers and booleans: `No`, `0123`, `1.10` and `10:30` remain strings."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 (discards the inherited resolvers)
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):
            raise yaml.MarkedYAMLError(
                problem="aliases are not supported; quote a string that starts with *",
                problem_mark=self.get_mark(),
            )
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(
                problem=f"nested deeper than {MAX_DEPTH} levels", problem_mark=self.get_mark()
            )
        self.depth += 1
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        mapping: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key.value, str) or key.value in mapping:
                problem = (
                    f"the key {key.value!r} is given twice"
                    if isinstance(key.value, str)
                    else "a key must be a string"
                )
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            mapping[key.value] = self.construct_object(value, deep=True)
        return mapping


_SCALAR_PATTERNS = {
    "null": r"~|null|",
    "bool": r"[Tt]rue|TRUE|[Ff]alse|FALSE",
    "int": r"0|-?[1-9][0-9]{0,14}",
    "float": r"-?(0|[1-9][0-9]{0,14})\.(0|[0-9]{0,14}[1-9])",
}
for _scalar_type, _pattern in _SCALAR_PATTERNS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_scalar_type}", re.compile(f"(?:{_pattern})$"), None)
_Loader.yaml_constructors = {
    tag: constructor
    for tag, constructor in yaml.SafeLoader.yaml_constructors.items()
    if tag is None or tag.split(":")[-1] in (*_SCALAR_PATTERNS, "str", "seq", "map")
}


def parse_number(text: str) -> str | int | float:
    """Return the int or float that this loader resolves `text` to, or else `text` unchanged."""
    if re.fullmatch(_SCALAR_PATTERNS["int"], text):
        return int(text)
    return float(text) if re.fullmatch(_SCALAR_PATTERNS["float"], text) else text


def read_mapping(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of the YAML file at `path`; an empty file gives an empty dictionary.

    Raise `StorefrontError` if the file is unreadable, invalid, larger than `MAX_BYTES` or not a mapping.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise StorefrontError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes for a YAML file.")
        content = yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if "\xa0".encode() in data:
            hint += " The file contains no-break spaces (U+00A0); replace them with ASCII spaces."
        raise StorefrontError(f"{path}{line}: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        raise StorefrontError(
            f"{path}: cannot be decoded at position {error.position} ({error.reason}). Save it as UTF-8."
        ) from None
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise StorefrontError(f"{path}: {describe_error(error)}.") from None
    if not isinstance(content, dict | None):
        raise StorefrontError(
            f"{path}: expected lines of the form `key: value`, with a space after the colon."
        )
    return content or {}
