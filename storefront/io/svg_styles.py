"""The CSS cascade for an SVG document, since resvg lacks `var()`, modern colors and fallback declarations."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import cssselect2
import tinycss2

from storefront.io.css_colors import COLOR_PROPERTIES, convert_nested_colors, convert_paint

NAMESPACE = "http://www.w3.org/2000/svg"
MAX_VALUE_LENGTH = 100_000  # characters; variables that refer to each other can grow exponentially
_MATCHING_MEDIA_QUERIES = {"all", "screen", "onlyscreen", "(prefers-color-scheme:light)"}
_VARIABLE_PATTERN = re.compile(r"\bvar\(", re.IGNORECASE)

type _Variables = Mapping[str, str | None]
"""The computed value of each custom property, or None if it is invalid."""


class _Declaration(NamedTuple):
    name: str
    value: str
    is_important: bool = False
    is_attribute: bool = False


def strip_namespace(name: str) -> str:
    """Return the local part of ElementTree's `{namespace}name`."""
    return name.rpartition("}")[2]


def resolve_styles(root: Element) -> tuple[Element, list[str]]:
    """Return a copy of `root` with computed styles on each element, and the colors that were unreadable.

    A color is listed only if no other declaration replaces it.
    """
    resolver = _StyleResolver(root)
    resolved_root = resolver.resolve_element(root, {})
    resolved_root.append(resolver.instances)
    return resolved_root, resolver.invalid_colors


class _StyleResolver:
    def __init__(self, root: Element) -> None:
        self.instances = Element(f"{{{NAMESPACE}}}defs")
        """The copies of `use` targets, which inherit their variables from the `use` element."""
        self.invalid_colors: list[str] = []
        self._declarations = _collect_declarations(root)
        self._elements_by_id = {element.get("id"): element for element in reversed(list(root.iter()))}
        self._instance_ids: dict[tuple[Element, frozenset[Any]], str] = {}
        self._uses_variables = cache(self._find_variable_use)

    def resolve_element(self, element: Element, inherited_variables: _Variables) -> Element:
        """Return a copy of `element` and its descendants, without style sheets."""
        declarations = self._declarations[element]
        variables = _compute_variables(declarations, inherited_variables)
        resolved = Element(element.tag, element.attrib)
        resolved.text = None if strip_namespace(element.tag) == "style" else element.text
        resolved.tail = element.tail
        self._apply_declarations(resolved, declarations, variables)
        if (reference := self._find_use_target(element)) and self._uses_variables(reference[1]):
            resolved.set(reference[0], "#" + self._instantiate_target(reference[1], variables))
        resolved.extend([self.resolve_element(child, variables) for child in element])
        return resolved

    def _apply_declarations(
        self, element: Element, declarations: list[_Declaration], variables: _Variables
    ) -> None:
        element.attrib.pop("style", None)
        styles, invalid_colors = list[str](), dict[str, str]()
        for name, declared_value, _, is_attribute in declarations:
            if name.startswith("-"):
                continue
            has_variable = bool(_VARIABLE_PATTERN.search(declared_value))
            value = _substitute_variables(declared_value, variables.get) if has_variable else declared_value
            if is_attribute:
                del element.attrib[name]
            if value is None or value.strip().lower() in ("unset", "revert"):
                element.attrib.pop(name, None)
                styles = [style for style in styles if not style.startswith(f"{name}:")]
            elif name not in COLOR_PROPERTIES:
                if "(" in value:
                    value = convert_nested_colors(tinycss2.parse_component_value_list(value))
                if is_attribute:
                    element.set(name, value)
                else:
                    styles.append(f"{name}:{value}")
            elif paint := convert_paint(_replace_initial_keyword(name, value)):
                element.set(name, paint)
            else:
                invalid_colors[name] = value.strip()
        self.invalid_colors += [
            value for name, value in invalid_colors.items() if value and name not in element.attrib
        ]
        if styles:
            element.set("style", ";".join(styles))

    def _find_use_target(self, element: Element) -> tuple[str, Element] | None:
        """Return the name of a `use` element's `href` attribute, and the element that it refers to."""
        if strip_namespace(element.tag) == "use":
            for name, value in element.items():
                target = self._elements_by_id.get(value.strip().removeprefix("#"))
                if strip_namespace(name) == "href" and target is not None:
                    return name, target
        return None

    def _find_variable_use(self, target: Element) -> bool:
        """Return True if `target`, a descendant or anything that they refer to with `use` has a `var()`."""
        pending_elements, visited_elements = [target], {target}
        while pending_elements:
            element = pending_elements.pop()
            if any(_VARIABLE_PATTERN.search(entry.value) for entry in self._declarations[element]):
                return True
            reference = self._find_use_target(element)
            new_elements = {*element, *(reference[1:] if reference else ())} - visited_elements
            visited_elements |= new_elements
            pending_elements += new_elements
        return False

    def _instantiate_target(self, target: Element, variables: _Variables) -> str:
        """Return the id of a copy of `target` that inherits `variables`."""
        key = target, frozenset(variables.items())
        if key not in self._instance_ids:
            self._instance_ids[key] = f"storefront-instance-{len(self._instance_ids)}"
            instance = self.resolve_element(target, variables)
            for element in instance.iter():
                element.attrib.pop("id", None)
            instance.set("id", self._instance_ids[key])
            self.instances.append(instance)
        return self._instance_ids[key]


def _replace_initial_keyword(property_name: str, value: str) -> str:
    if value.strip().lower() != "initial":
        return value
    return {"stroke": "none", "lighting-color": "#ffffff"}.get(property_name, "#000000")


def _collect_declarations(root: Element) -> dict[Element, list[_Declaration]]:
    """Return each element's declarations by ascending priority. Most plain attributes are omitted."""
    matcher, rule_declarations = cssselect2.Matcher(), {}
    style_sheets = [
        "".join(element.itertext())
        for element in root.iter()
        if strip_namespace(element.tag) == "style" and element.get("type", "") in ("", "text/css")
    ]
    for style_sheet in style_sheets:
        for rule in _select_rules(tinycss2.parse_stylesheet(style_sheet)):
            try:
                selectors = cssselect2.compile_selector_list(rule.prelude)
            except cssselect2.SelectorError:
                continue
            for selector in selectors:
                if selector.pseudo_element is None:
                    matcher.add_selector(selector, _parse_declarations(tinycss2.serialize(rule.content)))
    if style_sheets:
        for wrapper in cssselect2.ElementWrapper.from_xml_root(root).iter_subtree():
            rule_declarations[wrapper.etree_element] = [
                declaration for *_, declarations in matcher.match(wrapper) for declaration in declarations
            ]
    declarations_by_element = {}
    for element in root.iter():
        declarations = [
            _Declaration(name, value, is_attribute=True)
            for name, value in element.items()
            if name in COLOR_PROPERTIES
            or name == "filter"
            or (name not in ("style", "href") and "{" not in name and _VARIABLE_PATTERN.search(value))
        ]
        declarations += rule_declarations.get(element, ())
        declarations += _parse_declarations(element.get("style", ""))
        declarations_by_element[element] = sorted(declarations, key=lambda entry: entry.is_important)
    return declarations_by_element


def _select_rules(rules: list[Any]) -> Iterator[Any]:
    """Yield the style rules that apply on a screen with a light color scheme."""
    for rule in rules:
        if rule.type == "qualified-rule":
            yield rule
        elif rule.type == "at-rule" and rule.content:
            keyword, condition = rule.lower_at_keyword, "".join(tinycss2.serialize(rule.prelude).split())
            if (
                keyword == "layer"
                or (keyword == "supports" and not condition.startswith("not"))
                or (keyword == "media" and condition in _MATCHING_MEDIA_QUERIES)
            ):
                yield from _select_rules(tinycss2.parse_rule_list(rule.content))


@lru_cache(4096)
def _parse_declarations(text: str) -> tuple[_Declaration, ...]:
    return tuple(
        _Declaration(
            entry.name if entry.name.startswith("--") else entry.lower_name,
            tinycss2.serialize(entry.value).strip(),
            entry.important,
        )
        for entry in tinycss2.parse_blocks_contents(text, skip_comments=True)
        if entry.type == "declaration"
    )


def _compute_variables(declarations: list[_Declaration], inherited_variables: _Variables) -> _Variables:
    declared_values = {entry.name: entry.value for entry in declarations if entry.name.startswith("--")}
    if not declared_values:
        return inherited_variables
    variables = dict(inherited_variables)

    def compute_variable(name: str) -> str | None:
        if (value := declared_values.pop(name, None)) is not None and value not in ("inherit", "unset"):
            variables[name] = None  # A cyclic reference finds this value.
            if value != "initial":
                variables[name] = _substitute_variables(value, compute_variable)
        return variables.get(name)

    for name in list(declared_values):
        compute_variable(name)
    return variables


def _substitute_variables(value: str, get_variable: Callable[[str], str | None]) -> str | None:
    """Return `value` without `var()`, or None if a variable has neither a value nor a fallback."""
    parts = []
    for token in tinycss2.parse_component_value_list(value, skip_comments=True):
        part = token.serialize()
        if token.type == "function":
            arguments = tinycss2.serialize(token.arguments)
            if token.lower_name == "var":
                name, comma, fallback = arguments.partition(",")
                part = get_variable(name.strip())
                if part is None and comma:
                    part = _substitute_variables(fallback.strip(), get_variable)
            else:
                substituted_arguments = _substitute_variables(arguments, get_variable)
                part = None if substituted_arguments is None else f"{token.name}({substituted_arguments})"
        if part is None:
            return None
        parts.append(part)
    return "".join(parts) if sum(map(len, parts)) <= MAX_VALUE_LENGTH else None
