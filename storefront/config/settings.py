"""Typed, frozen settings. `configs/balanced.yaml` documents every key and gives its default.

Where an attribute's name differs from its YAML key, `field(name=...)` gives the key. Cache keys hash the
JSON encoding of a section, so the YAML keys and the order of the fields must not change.
"""

import re
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from storefront.config.yaml_loader import read_mapping
from storefront.errors import StorefrontError, UsageError

PRESETS = ("paper", "fast", "balanced", "accurate")
DEFAULT_PRESET = "balanced"
REMOVED_KEYS = {"lettering": ("second_reading",)}
"""Keys of earlier releases, which stored settings and configuration files may still contain."""

AnyPath = str | PathLike[str]
UnitFloat = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=100_000)]
SmallCount = Annotated[int, Meta(ge=1, le=256)]
NonNegativeFloat = Annotated[float, Meta(ge=0, le=1000)]
ScaleFactor = Annotated[float, Meta(ge=0.2, le=4)]
Megapixels = Annotated[float, Meta(ge=0.01, le=50)]
Degrees = Annotated[float, Meta(ge=-360, le=360)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Base class of the settings: immutable, and an unknown key is a validation error."""


class FeatureSettings(Section, frozen=True):
    descriptor: Literal["network", "pca"]
    dimensions: Annotated[int, Meta(ge=4, le=32)]
    oriented: bool
    contrast_threshold: NonNegativeFloat = field(name="contrast")


class ViewSettings(Section, frozen=True):
    size: Annotated[int, Meta(ge=32, le=512)]
    stretches: Annotated[tuple[ScaleFactor, ...], Meta(min_length=1, max_length=12)]
    shears: Annotated[tuple[Annotated[float, Meta(ge=-2, le=2)], ...], Meta(min_length=1, max_length=12)]
    roll_angles: Annotated[tuple[Degrees, ...], Meta(max_length=72)] = field(name="rolls")
    max_keypoints: Count = field(name="keypoints")


class EnrollmentSettings(Section, frozen=True):
    trim_to_logo: bool = field(name="trim")
    embed_regions: bool = field(name="parts")
    views: ViewSettings
    tree_count: Annotated[int, Meta(ge=1, le=16)] = field(name="trees")
    tree_per_crop: bool
    ocr_enabled: bool = field(name="lettering")


class FrameSettings(Section, frozen=True):
    min_megapixels: Megapixels
    max_megapixels: Megapixels
    emblem_megapixels: NonNegativeFloat
    min_upscale: ScaleFactor = field(name="enlarge")
    sharpen_strength: NonNegativeFloat = field(name="sharpen")
    sharpen_always: bool
    detector_scale: ScaleFactor = field(name="finder_zoom")
    keypoint_scale: ScaleFactor = field(name="keypoint_zoom")
    min_keypoint_megapixels: Megapixels
    keypoints_per_megapixel: Count
    min_logo_probability: UnitFloat = field(name="min_logo_chance")
    min_region_probability: UnitFloat = field(name="min_part_chance")
    binarization_threshold_count: Annotated[int, Meta(ge=1, le=3)] = field(name="cuts")
    tile_scale: ScaleFactor = field(name="closer_zoom")
    max_tile_megapixels: NonNegativeFloat = field(name="closer_megapixels")
    tile_entire_image: bool = field(name="closer_everywhere")


class ProposalSettings(Section, frozen=True):
    method: Literal["votes", "sliding", "whole_frame"]
    max_leaves: SmallCount = field(name="leaves")
    ratio_threshold: UnitFloat = field(name="ratio")
    max_distance: NonNegativeFloat
    max_proposals: SmallCount = field(name="candidates")
    alignment_passes: SmallCount = field(name="passes")
    min_votes: NonNegativeFloat
    max_regions: SmallCount = field(name="parts")
    max_silhouettes: Annotated[int, Meta(ge=0, le=256)] = field(name="silhouettes")
    min_cosine: UnitFloat


class OcrSettings(Section, frozen=True):
    fast_character_budget: Count = field(name="skim")
    ppocr_character_budget: NonNegativeFloat = field(name="read")
    name_only_character_budget: NonNegativeFloat = field(name="read_for_names")
    uncertainty_margin: UnitFloat = field(name="doubt")
    reread_unmatched_lines: bool = field(name="curious")


class TrackingSettings(Section, frozen=True):
    search_interval: NonNegativeFloat
    leave_timeout: NonNegativeFloat = field(name="leave_after")


class PatternSettings(Section, frozen=True):
    """Parameters of Chu and Lin's visual patterns. The Greek letters are the paper's symbols."""

    epsilon: NonNegativeFloat
    table_count: SmallCount = field(name="tables")
    hash_count: SmallCount = field(name="hashes")
    min_match_fraction: UnitFloat = field(name="min_share")
    bandwidth: ScaleFactor
    tau: NonNegativeFloat
    bin_count: SmallCount = field(name="bins")
    min_distance: NonNegativeFloat
    max_distance: NonNegativeFloat
    min_scale_ratio: UnitFloat
    alpha: UnitFloat


class SearchSettings(Section, frozen=True):
    method: Literal["verified", "patterns"]
    min_score: UnitFloat
    megapixels: Megapixels
    max_keypoints: Count = field(name="keypoints")
    views: ViewSettings
    shortlist_size: Count = field(name="shortlist")
    max_query_expansions: Annotated[int, Meta(ge=0, le=32)] = field(name="expansions")
    patterns: PatternSettings


class DocumentSettings(Section, frozen=True):
    method: Literal["network", "moments"]
    min_score: UnitFloat
    moment_fraction: UnitFloat = field(name="moment_share")
    dimensions: Annotated[int, Meta(ge=2, le=128)]


class Settings(Section, frozen=True):
    min_score: UnitFloat
    features: FeatureSettings
    enrollment: EnrollmentSettings = field(name="enrolment")
    frame: FrameSettings
    proposals: ProposalSettings = field(name="windows")
    ocr: OcrSettings = field(name="lettering")
    tracking: TrackingSettings
    search: SearchSettings
    documents: DocumentSettings


class ConfigOverrides(msgspec.Struct, frozen=True):
    """A preset name and the user's overrides, as a nested dictionary of YAML keys.

    Databases and indexes store this instead of `Settings`, so that they get a later release's defaults.
    """

    preset: str = DEFAULT_PRESET
    overrides: dict[str, Any] = field(default_factory=dict, name="changes")

    def resolve_settings(self) -> Settings:
        """Return the settings from the default preset, then `preset`, then `overrides`."""
        directory = Path(str(files("storefront.configs")))
        preset_values = _merge_mappings(
            read_mapping(directory / f"{DEFAULT_PRESET}.yaml"),
            read_mapping(directory / f"{self.preset}.yaml"),
        )
        values = _convert_numeric_strings(_merge_mappings(preset_values, _migrate_overrides(self.overrides)))
        return msgspec.convert(values, Settings, strict=False)

    def with_overrides(
        self, preset: "str | ConfigOverrides | None" = None, config: AnyPath | None = None
    ) -> "ConfigOverrides":
        """Return a copy with `preset` and the YAML file `config` applied.

        A preset, given as the argument or else by the file's `preset` key, discards the current overrides.
        Raise `UsageError` for an unknown preset and `StorefrontError` for an invalid file.
        """
        if isinstance(preset, ConfigOverrides):
            return preset.with_overrides(None, config)
        file_overrides = read_mapping(Path(config)) if config is not None else {}
        file_preset = file_overrides.pop("preset", None)
        for name, prefix in ((preset, ""), (file_preset, f"{config}: preset: ")):
            if name is not None and name not in PRESETS:
                raise UsageError(f"{prefix}there is no preset {name!r}. Choose from {', '.join(PRESETS)}.")
        base = ConfigOverrides(preset or file_preset) if preset or file_preset else self
        merged = ConfigOverrides(base.preset, _merge_mappings(base.overrides, file_overrides))
        if file_overrides:
            _validate_overrides(merged, f"{config}")
        return merged


def _migrate_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` without `REMOVED_KEYS`."""
    migrated = dict(overrides)
    for section_name, removed_keys in REMOVED_KEYS.items():
        if isinstance(section := overrides.get(section_name), dict):
            migrated[section_name] = {key: value for key, value in section.items() if key not in removed_keys}
    return migrated


def _validate_overrides(config: ConfigOverrides, file_name: str) -> None:
    try:
        settings = config.resolve_settings()
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$.")
        prefix = f"{key.rstrip('`')}: " if key else ""
        raise StorefrontError(
            f"{file_name}: {prefix}{message.replace('Object contains unknown field', 'unknown key')}."
        ) from None
    if settings.features.descriptor == "network" and settings.features.dimensions != 32:
        raise StorefrontError(
            f"{file_name}: features.dimensions: must be 32 for the network descriptor; "
            f"got {settings.features.dimensions}. For fewer, set features.descriptor to pca."
        )


def _convert_numeric_strings(value: Any) -> Any:
    """Recursively convert strings such as `.70` and `+5` to floats.

    The YAML loader keeps them as strings, to preserve the values in `brand.yaml`.
    """
    if isinstance(value, dict):
        return {key: _convert_numeric_strings(nested_value) for key, nested_value in value.items()}
    if isinstance(value, list):
        return list(map(_convert_numeric_strings, value))
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)", value):
        return float(value)
    return value


def _merge_mappings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge recursively. A section that is None in `overrides` keeps its values from `base`."""
    merged = dict(base)
    for key, value in overrides.items():
        is_section = isinstance(base.get(key), dict) and isinstance(value, dict | None)
        merged[key] = _merge_mappings(base[key], value or {}) if is_section else value
    return merged


def resolve_min_score(min_score: float | None, default: float) -> float:
    """Return `min_score`, or `default` if it is None. Raise `UsageError` if it is outside 0 to 1."""
    if min_score is not None and not 0 <= min_score <= 1:
        raise UsageError(f"`min_score` must be between 0 and 1; got {min_score}.")
    return default if min_score is None else min_score
