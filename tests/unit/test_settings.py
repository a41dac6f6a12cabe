import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from storefront import StorefrontError
from storefront.config.settings import PRESETS, ConfigOverrides
from storefront.config.yaml_loader import read_mapping


@pytest.fixture(scope="module")
def config_path(tmp_path_factory):
    return tmp_path_factory.mktemp("yaml") / "config.yaml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_config_file_overrides_only_its_keys(config_path, encoding, newline):
    config_path.write_bytes(
        newline.join(["preset: fast", "min_score: .70  # é", "windows:", "  leaves: 3", "frame:", ""]).encode(
            encoding
        )
    )
    resolved = ConfigOverrides().with_overrides(config=config_path).resolve_settings()
    preset_settings = ConfigOverrides("fast").resolve_settings()
    assert resolved.min_score == 0.7
    assert resolved.proposals.max_leaves == 3
    assert resolved.proposals.alignment_passes == preset_settings.proposals.alignment_passes
    assert resolved.enrollment == preset_settings.enrollment


@pytest.mark.parametrize("preset", PRESETS)
def test_empty_config_file_overrides_nothing(config_path, preset):
    config_path.write_text("")
    assert (
        ConfigOverrides().with_overrides(preset, config_path).resolve_settings()
        == ConfigOverrides(preset).resolve_settings()
    )


def test_non_json_scalars_remain_strings(config_path):
    config_path.write_text("text: [No, 007, 1.10, 7]\nopen: 10:30\nsince: 2020-01-01\nfloor: 2\nNo: true\n")
    assert read_mapping(config_path) == {
        "text": ["No", "007", "1.10", 7],
        "open": "10:30",
        "since": "2020-01-01",
        "floor": 2,
        "No": True,
    }


@pytest.mark.parametrize(
    "content, expected_message",
    [
        (b"windows:\n  leafs: 3", "windows: unknown key `leafs`"),
        (b"windows: {leaves: many}", "windows.leaves"),
        (b"min_score: 0,5", "min_score"),
        (b"min_score: 50", "min_score"),
        (b"min_score: nan", "min_score"),
        (b"min_score:0.5", "a space after the colon"),
        (b"min_score: 0.5\nmin_score: 0.6", "line 2: the key 'min_score' is given twice"),
        (b"windows:\n\tleaves: 3", "not tabs"),
        ("min_score:\xa00.5\npreset: fast".encode(), "no-break spaces"),
        (b"preset: quick", "no preset 'quick'"),
        (b"features: {dimensions: 16}", "features.dimensions"),
        (b"# caf\xe9\n", "UTF-8"),
        (b"a: " + b"[" * 5000, "deeper than 20"),
        (b"a: &a [1]\nb: [*a, *a]", "aliases"),
        (b"a: !!python/name:os.getcwd", "line 1"),
        (b"#" * 200_000, "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_names_the_file_and_the_cause(config_path, content, expected_message):
    config_path.write_bytes(content)
    with pytest.raises(StorefrontError) as error:
        ConfigOverrides().with_overrides(config=config_path)
    assert str(error.value).startswith(str(config_path)) and expected_message in str(error.value)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [
                *"[]{}:,-?|>'\"\n ",
                ": ",
                "\n  ",
                "!!int ",
                "!!map ",
                "!!bool ",
                "windows",
                "leaves",
                "preset",
                "7",
                "x",
                "<<",
            ]
        ),
        max_size=12,
    )
)
def test_arbitrary_yaml_yields_settings_or_storefront_error(config_path, tokens):
    config_path.write_text("".join(tokens))
    try:
        assert (
            ConfigOverrides().with_overrides(config=config_path).resolve_settings().proposals.max_leaves >= 1
        )
    except StorefrontError as error:
        assert str(error).startswith(str(config_path))
