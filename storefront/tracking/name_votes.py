"""Selection of an unlisted shop's text from the readings of several frames."""

from dataclasses import dataclass, field

from rapidfuzz import fuzz

from storefront.ocr.normalization import normalize_text

MAX_VOTE_COUNT = 8  # only the best frames vote
SIMILARITY_EXPONENT = 4  # a reading supports another by its similarity to this power
MIN_RELATED_RATIO = 70  # out of 100, for a reading that may be a part or a misreading of another


@dataclass
class NameVotes:
    """The weighted readings of one sign."""

    text: str = ""
    """The reading that agrees most with all of them."""
    _votes: list[tuple[float, str]] = field(default_factory=list)

    @property
    def agreement_count(self) -> int:
        """The number of readings that equal `text`, apart from case, accents and punctuation."""
        return sum(normalize_text(text) == normalize_text(self.text) for _, text in self._votes)

    def add_reading(self, text: str, weight: float) -> None:
        """Add a vote for `text`, and select `self.text` again. `weight` rates the frame that showed it."""
        self._votes = sorted([*self._votes, (weight, text)], reverse=True)[:MAX_VOTE_COUNT]
        self.text = max((text for _, text in self._votes), key=self._compute_support)

    def is_related(self, text: str) -> bool:
        """Return True if `text` and some reading may be of one sign, entirely or partly visible."""
        return any(
            fuzz.partial_ratio(text, other, processor=normalize_text) >= MIN_RELATED_RATIO
            for _, other in self._votes
        )

    def _compute_support(self, text: str) -> tuple[float, float]:
        """Return the support for the characters of `text`, and then for its case and accents."""
        return (
            sum(
                weight * (fuzz.ratio(text, other, processor=normalize_text) / 100) ** SIMILARITY_EXPONENT
                for weight, other in self._votes
            ),
            sum(weight for weight, other in self._votes if other == text),
        )
