"""Conversion of CSS colors to the hexadecimal sRGB that resvg understands. It draws any other as black."""

import re
from functools import lru_cache
from typing import Any

import tinycss2

COLOR_PROPERTIES = frozenset({"color", "fill", "flood-color", "lighting-color", "stop-color", "stroke"})
_KEYWORDS = {
    "currentcolor": "currentColor",
    **{keyword: keyword for keyword in ("none", "inherit", "context-fill", "context-stroke")},
    # The system colors of a light color scheme.
    **dict.fromkeys(("canvas", "field", "accentcolortext", "highlighttext", "selecteditemtext"), "#ffffff"),
    **dict.fromkeys(("canvastext", "fieldtext", "buttontext", "buttonborder", "marktext"), "#000000"),
    **dict.fromkeys(("accentcolor", "highlight", "selecteditem"), "#0075ff"),
    "activetext": "#ff0000",
    "buttonface": "#efefef",
    "graytext": "#808080",
    "linktext": "#0000ee",
    "mark": "#ffff00",
    "visitedtext": "#551a8b",
}
_HEX_PATTERN = re.compile(r"#(?:[0-9a-f]{3,4}|[0-9a-f]{6}|[0-9a-f]{8})", re.IGNORECASE)
_COLOR_FUNCTIONS = frozenset(
    {"rgb", "rgba", "hsl", "hsla", "hwb", "lab", "lch", "oklab", "oklch", "color", "color-mix", "light-dark"}
)
_SPACE_ALIASES = {"xyz": "xyz-d65"}


@lru_cache(4096)
def convert_paint(value: str) -> str | None:
    """Return the value of one of `COLOR_PROPERTIES` in resvg's syntax, or None if it is invalid.

    `value` is a color or a keyword, optionally after the `url()` of a gradient or pattern.
    """
    parts = []
    for token in _remove_whitespace(tinycss2.parse_component_value_list(value)):
        function_name = token.lower_name if token.type == "function" else None
        if token.type == "url" or function_name == "url":
            parts.append(token.serialize())
        elif token.type == "ident" and token.lower_value in _KEYWORDS:
            parts.append(_KEYWORDS[token.lower_value])
        elif function_name != "icc-color":  # SVG 1.1 puts it after an sRGB fallback.
            if (color := _convert_color(token)) is None:
                return None
            parts.append(color)
    return " ".join(parts) or None


def convert_nested_colors(tokens: list[Any]) -> str:
    """Serialize `tokens` with their color functions converted, as in `drop-shadow(0 0 1px oklch(…))`."""
    parts = []
    for token in tokens:
        if token.type != "function":
            parts.append(token.serialize())
        elif token.lower_name in _COLOR_FUNCTIONS:
            parts.append(_convert_color(token) or token.serialize())
        else:
            parts.append(f"{token.name}({convert_nested_colors(token.arguments)})")
    return "".join(parts)


def _convert_color(token: Any) -> str | None:
    if _HEX_PATTERN.fullmatch(text := token.serialize()):
        return text
    try:
        # Browsers clip each channel of a color that is outside the gamut.
        return _parse_color(token).convert("srgb").to_string(hex=True, fit="clip")
    except (ValueError, OverflowError):
        return None


def _parse_color(token: Any) -> Any:
    """Return `token` as a ColorAide color. Raise `ValueError` if it is not a color."""
    from coloraide import Color

    if token.type == "function" and token.lower_name == "light-dark":
        (light_color,), _ = _split_arguments(token)
        return _parse_color(light_color)
    if token.type == "function" and token.lower_name == "color-mix":
        return _mix_colors(_split_arguments(token))
    text = token.serialize().lower()
    return Color(_KEYWORDS.get(text, text))


def _mix_colors(arguments: list[list[Any]]) -> Any:
    """Evaluate the `arguments` of `color-mix([in SPACE [METHOD hue],] COLOR [P%], COLOR [P%])`."""
    space, hue_method = "oklab", "shorter"
    if len(arguments) == 3:
        _, space, *hue_words = (token.serialize().lower() for token in arguments.pop(0))
        hue_method = hue_words[0] if hue_words else hue_method
    colors, weights = [], []
    for tokens in arguments:
        (color_token,) = (token for token in tokens if token.type != "percentage")
        colors.append(_parse_color(color_token))
        weights.append(next((token.value / 100 for token in tokens if token.type == "percentage"), None))
    first_weight, second_weight = weights
    if first_weight is None:
        first_weight = 0.5 if second_weight is None else 1 - second_weight
    if second_weight is None:
        second_weight = 1 - first_weight
    if min(first_weight, second_weight) < 0 or not (total_weight := first_weight + second_weight):
        raise ValueError("invalid percentages")
    space = _SPACE_ALIASES.get(space, space)
    mixed_color = colors[0].mix(colors[1], second_weight / total_weight, space=space, hue=hue_method)
    return mixed_color.set("alpha", mixed_color.alpha() * min(total_weight, 1))


def _split_arguments(function_token: Any) -> list[list[Any]]:
    arguments: list[list[Any]] = [[]]
    for token in _remove_whitespace(function_token.arguments):
        if token == ",":
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments


def _remove_whitespace(tokens: list[Any]) -> list[Any]:
    return [token for token in tokens if token.type not in ("whitespace", "comment")]
