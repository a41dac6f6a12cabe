"""Random brands, variants of their signs, and hard negatives that resemble them."""

import math
import string
from dataclasses import dataclass, replace

import cv2
import numpy as np

from storefront.arrays import Array
from storefront.ocr.word_frequency import compute_text_surprisal, get_word_surprisal
from storefront.synthetic.artwork import from_mask
from storefront.synthetic.signs import SignStyle
from tools.training import compositing
from tools.training.assets import SIMPLIFIED_CHINESE
from tools.training.logos import (
    EMBLEM,
    UNLABELED,
    Logo,
    LogoGenerator,
    TextStyle,
    concatenate_logos,
    create_single_region_logo,
    render_plain_line,
)


@dataclass(frozen=True)
class SignDesign:
    """The parameters from which a brand's logo and sign are rendered."""

    words: tuple[str, ...]
    """Empty if the logo is only an emblem."""
    text_style: TextStyle
    emblem: Logo | None
    is_multiline: bool
    """Whether each of `words` is on a separate line."""
    is_emblem_above: bool
    sign_style: SignStyle
    tagline: Logo | None = None
    distortion_seed: int = 0
    """The seed of a text distortion strong enough to make OCR fail; 0 for no distortion."""
    is_emblem_last: bool = False
    emblem_gap: int = 12

    @property
    def name(self) -> str:
        return " ".join(self.words)

    @property
    def is_common_word(self) -> bool:
        """Whether the name is a single common word."""
        if len(self.words) != 1:
            return False
        _, common_word_fraction = compute_text_surprisal(self.name)
        return common_word_fraction == 1

    def render_logo(self) -> Logo:
        """Return the logo. The result is deterministic."""
        if not self.words:
            assert self.emblem is not None
            return self.emblem
        texts = self.words if self.is_multiline and not self.text_style.stacked else [self.name]
        lines = [render_plain_line(text, self.text_style) for text in texts]
        logo = concatenate_logos(lines, vertical=True, gap=9)
        if self.distortion_seed:
            logo = _distort_text(logo, self.distortion_seed, len(self.name))
        if self.emblem:
            emblem = self.emblem.scale_by((80 if self.is_emblem_above else 52) / self.emblem.artwork.size[1])
            logos = [logo, emblem] if self.is_emblem_last and not self.is_emblem_above else [emblem, logo]
            logo = concatenate_logos(logos, self.is_emblem_above, self.emblem_gap)
        return concatenate_logos([logo, self.tagline], vertical=True, gap=9) if self.tagline else logo


def _distort_text(logo: Logo, seed: int, character_count: int) -> Logo:
    """Return `logo` elastically warped, and sometimes hollow or struck through, as determined by `seed`."""
    rng, alpha = np.random.default_rng(seed), np.pad(logo.artwork.pixels[..., 3], 6)
    offsets_shape = 5, min(3 * character_count + 2, 24), 2
    offsets = rng.normal(0, rng.uniform(2, 4.5), offsets_shape).astype(np.float32)
    grid = np.indices(alpha.shape, np.float32)[::-1].transpose(1, 2, 0)
    alpha = cv2.remap(alpha, grid + cv2.resize(offsets, alpha.shape[::-1]), None, cv2.INTER_LINEAR)
    if rng.random() < 0.3:
        alpha = cv2.subtract(cv2.dilate(alpha, np.ones((5, 5))), alpha)
    if rng.random() < 0.3:
        endpoints = (rng.uniform((0, 0), (1, 1), (2, 2)) * alpha.shape[::-1]).astype(int).tolist()
        cv2.line(alpha, *endpoints, (255,), 4)
    return create_single_region_logo(from_mask(alpha), UNLABELED)


class BrandGenerator:
    """Samples brand names and designs, and positive and negative signs for a design."""

    def __init__(self, logo_generator: LogoGenerator) -> None:
        self.logo_generator, self.assets, self.rng = logo_generator, logo_generator.assets, logo_generator.rng
        self._common_words: list[str] = []
        self._proper_nouns: list[str] = []
        surprisals = []
        for word in self.assets.english_words:
            if not (word.isascii() and 2 < len(word) < 11):
                continue
            surprisal, common_word_fraction = compute_text_surprisal(word)
            if word.islower() and common_word_fraction:
                self._common_words.append(word)
                surprisals.append(surprisal)
            elif word.istitle() and not common_word_fraction:
                self._proper_nouns.append(word)
        # Words are sampled in proportion to frequency ** exponent. Street text follows the frequencies
        # closely, while shop names favor frequent words less.
        self._street_text_cumulative_weights, self._name_cumulative_weights = (
            np.cumsum(np.exp(-exponent * np.array(surprisals))) for exponent in (0.85, 0.45)
        )

    def sample_name(self) -> list[str]:
        """Return one to three words, distributed like the name of a retail chain."""
        words = [self._sample_name_word()]
        while len(words) < 3 and self.assets.sample_bool(0.38):
            if self.assets.sample_bool(0.6):
                words.append(self._sample_common_word(self._name_cumulative_weights))
            else:
                words.append(self._sample_name_word())
        return words

    def generate_design(self) -> SignDesign:
        """Return the design of a new brand: a Latin or Chinese name, an emblem, or both."""
        assets, generator, selector = self.assets, self.logo_generator, self.rng.random()
        text_style = generator.sample_style(cjk_script=SIMPLIFIED_CHINESE)
        words = tuple(generator.apply_random_case(" ".join(self.sample_name())).split())
        emblem = None
        if selector < 0.18:
            chinese_word = generator.sample_chinese_word()
            words = (chinese_word, words[0]) if assets.sample_bool(0.3) else (chinese_word,)
            text_style = replace(text_style, weight=min(text_style.weight, 2))
        if assets.sample_bool(0.33):
            emblem = generator.generate_emblem()
        if selector > 0.74:
            words = ()
            emblem = generator.generate_emblem() if assets.sample_bool(0.85) else generator.choose_flat_logo()
        if selector > 0.95:  # an emblem shaped like a letter, which matches inside many words
            letter = render_plain_line(assets.choose_item("OOOOoXVATHSCM"), text_style)
            emblem = create_single_region_logo(letter.artwork.scale_by(2.5), EMBLEM)
        is_multiline, is_emblem_above = assets.sample_bool(0.3), assets.sample_bool(0.35)
        distortion_seed = int(self.rng.integers(1, 2**31))
        design = SignDesign(
            words,
            text_style,
            emblem,
            is_multiline,
            is_emblem_above,
            SignStyle(),
            distortion_seed=distortion_seed if assets.sample_bool(0.2) else 0,
            is_emblem_last=assets.sample_bool(0.3),
            emblem_gap=int(self.rng.integers(3, 16)),
        )
        return replace(design, sign_style=self._sample_sign_style(design))

    def generate_variant(self, design: SignDesign) -> SignDesign:
        """Return `design` with the variation between two stores of a chain: materials, weight and spacing."""
        assets, sign_style = self.assets, self._sample_sign_style(design)
        if assets.sample_bool(0.55):
            sign_style = replace(
                sign_style,
                foreground_color=design.sign_style.foreground_color,
                shade_color=design.sign_style.shade_color,
                board_color=design.sign_style.board_color,
            )
        text_style = replace(
            design.text_style,
            weight=int(np.clip(design.text_style.weight + self.rng.integers(-1, 2), 0, 4)),
            spacing=design.text_style.spacing + abs(self.rng.normal(0, 0.04)),
        )
        design = replace(design, sign_style=sign_style, text_style=text_style)
        if design.emblem and assets.sample_bool(0.4):
            artwork = compositing.perturb_artwork(assets, design.emblem.artwork, 0.025)
            design = replace(design, emblem=replace(design.emblem, artwork=artwork))
        if design.words and assets.sample_bool(0.2):
            tagline = self.logo_generator.generate_line().scale_by(self.rng.uniform(0.25, 0.6))
            design = replace(design, tagline=tagline)
        return design

    def generate_positive(self, design: SignDesign) -> tuple[SignDesign, bool]:
        """Return a sign of the brand, and whether its layout is that of `design`, as in the brand's crops."""
        assets, selector, sign = self.assets, self.rng.random(), self.generate_variant(design)
        if not design.words or selector < 0.58:
            return sign, True
        if selector < 0.67:
            return replace(sign, emblem=None), design.emblem is None
        if selector < 0.7 and design.emblem:
            return replace(sign, words=(), tagline=None), False
        if selector < 0.74:
            is_multiline, is_emblem_above = not sign.is_multiline, not sign.is_emblem_above
            return replace(sign, is_multiline=is_multiline, is_emblem_above=is_emblem_above), False
        if selector < 0.77:
            return replace(sign, text_style=replace(sign.text_style, stacked=True), emblem=None), False
        if selector < 0.87:  # the name among other words, such as "Samsung Service"
            if design.is_common_word:  # only the exact design identifies such a word as the brand
                sign = design
            words = self._add_context_words(design, assets.choose_item([1, 1, 2]))
            return replace(sign, words=tuple(words), emblem=None), False
        context_count = assets.choose_item([0, 0, 1, 2])
        words = self._add_context_words(design, 0 if design.is_common_word else context_count)
        return self._create_restyled_design(design, words), False

    def generate_generic_usage(self, design: SignDesign) -> SignDesign:
        """Return a negative sign that uses the name of `design`, a common word, in its dictionary sense.

        The more frequent the word is, the more likely it appears without other words.
        """
        surprisal = get_word_surprisal(design.name.lower()) or 20
        is_alone = self.assets.sample_bool(min(0.5, math.exp(7.5 - surprisal)))
        context_count = 0 if is_alone else self.assets.choose_item([1, 1, 2, 3])
        return self._create_restyled_design(design, self._add_context_words(design, context_count))

    def generate_paragraph(self, design: SignDesign) -> SignDesign:
        """Return a negative sign: one to five lines of prose that mention the name of `design`."""
        rng = self.rng
        lines = [self._sample_street_words(int(rng.integers(4, 7))) for _ in range(rng.integers(1, 6))]
        self.assets.choose_item(lines).insert(int(rng.integers(4)), design.name)
        text_style = replace(
            self.logo_generator.sample_style(cjk_script=SIMPLIFIED_CHINESE), spacing=0.0, weight=0
        )
        restyled = self._create_restyled_design(design, ["a"])
        return replace(restyled, words=tuple(map(" ".join, lines)), text_style=text_style, is_multiline=True)

    def generate_lookalike(self, design: SignDesign) -> SignDesign:
        """Return another shop's sign that shares a word or most letters, and often a style, with `design`."""
        assets, words, selector = self.assets, list(design.words), self.rng.random()
        index = int(self.rng.integers(len(words)))
        convert_case = str.upper if words[index].isupper() else str.lower
        if words[index].isascii():
            other_word = convert_case(self._sample_name_word().ljust(3, "s"))
        else:
            other_word = self.logo_generator.sample_chinese_word()
        if not design.name.isascii():  # either script alone identifies the brand, so drop the Latin word
            words, index = words[:1], 0
            other_word = self.logo_generator.sample_chinese_word()
        word = words[index]
        if len(words) > 1 and selector < 0.5:
            words[index] = other_word
        elif len(words) > 1 and selector < 0.8:
            del words[index]
        elif selector < 0.45 and (word.isascii() or len(word) < 3):  # add a suffix or a prefix
            affix = other_word[: assets.choose_item([1, 1, 2, 3, 3, 4, 6])]
            words[index] = word + affix if assets.sample_bool(0.5) else affix + convert_case(word)
        else:  # replace a substring
            count = max(1, round(len(word) * self.rng.uniform(0.2, 0.55)))
            start = int(self.rng.integers(len(word) - count + 1))
            replacement = (other_word * 5)[: count + assets.choose_item([0, 0, 0, -1, 1])]
            words[index] = word[:start] + replacement + word[start + count :]
        words = [word for word in words if word] or [other_word]
        if assets.sample_bool(0.4):
            return self.generate_variant(replace(design, words=tuple(words), emblem=None))
        return self._create_restyled_design(design, words)

    def _sample_common_word(self, cumulative_weights: Array) -> str:
        index = cumulative_weights.searchsorted(self.rng.random() * cumulative_weights[-1])
        return self._common_words[int(index)]

    def _sample_street_words(self, count: int) -> list[str]:
        return [self._sample_common_word(self._street_text_cumulative_weights) for _ in range(count)]

    def _sample_name_word(self) -> str:
        """Return a common word, an acronym, a proper noun or a pseudoword."""
        selector = self.rng.random()
        if selector < 0.36:
            return self._sample_common_word(self._name_cumulative_weights)
        if selector < 0.46:
            length = self.assets.choose_item([2, 3, 3, 3, 4])
            return self.logo_generator.sample_characters(string.ascii_lowercase, length)
        if selector < 0.72:
            return self.assets.choose_item(self._proper_nouns)
        return self.logo_generator.sample_pseudoword()

    def _sample_sign_style(self, design: SignDesign) -> SignStyle:
        return compositing.sample_sign_style(self.assets, design.render_logo().artwork)

    def _create_restyled_design(self, design: SignDesign, words: list[str]) -> SignDesign:
        """Return a design of `words` with new styles and no emblem. It may keep the font of `design`."""
        words = self.logo_generator.apply_random_case(" ".join(words)).split()
        text_style = self.logo_generator.sample_style(cjk_script=SIMPLIFIED_CHINESE)
        if self.assets.sample_bool(0.55):  # most real signs share a few plain fonts
            text_style = replace(text_style, latin_font=design.text_style.latin_font)
            words = list(map(str.upper if design.name.isupper() else str.title, words))
        restyled = replace(
            design,
            words=tuple(words),
            text_style=text_style,
            emblem=None,
            is_multiline=self.assets.sample_bool(0.4),
            distortion_seed=0,
        )
        return replace(restyled, sign_style=self._sample_sign_style(restyled))

    def _add_context_words(self, design: SignDesign, count: int) -> list[str]:
        """Return the words of `design` with `count` common words before or after them."""
        if not design.words[-1].isascii() and self.assets.sample_bool(0.6):  # Chinese has no spaces
            suffix = self.logo_generator.sample_chinese_word()
            return [design.name + suffix if count else design.name]
        convert_case = str.upper if design.name.isupper() else str.title
        context = list(map(convert_case, self._sample_street_words(count)))
        prefix_count = self.assets.choose_item([0, 0, count, int(self.rng.integers(count + 1))])
        return [*context[:prefix_count], *design.words, *context[prefix_count:]]
