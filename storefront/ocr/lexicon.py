"""Approximate matching of brand names against recognized text.

A bigram filter shortlists names, and the Viterbi algorithm aligns each with the CTC columns. The costs in
this module only select the alignment. Its statistics then become features of the trained scorer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from storefront.arrays import Array
from storefront.ocr.ctc import mark_emissions
from storefront.ocr.normalization import FIRST_CHINESE_CODE_POINT, normalize_text
from storefront.ocr.text_blocks import BlockText
from storefront.ocr.text_recognizer import SPACE, TOP_K
from storefront.runtime.kernels import kernel
from storefront.runtime.top_k import insert_top_k

SHORTLIST_SIZE = 24  # names that are aligned with one block
BIGRAM_TABLE_SIZE = 1 << 13
# Rewards and costs are in nats per character. A reward is about the character's information content.
LATIN_REWARD, CHINESE_REWARD = 2.5, 5.0
OCCLUSION_COST, DELETION_COST, ADJOINING_COST, MAX_SUBSTITUTION_COST = 0.5, 3.0, 1.5, 9.0
MAX_ADJOINING_COUNT = 2  # characters at each end that incur `ADJOINING_COST`
MIN_GAP_COLUMNS = 6  # a run of this many columns without a character may contain occluded characters


class Alignment(NamedTuple):
    """The best alignment of one name with a `BlockText`."""

    name_index: int
    score: float
    """The rewards of the matched characters minus all costs."""
    start: int
    end: int
    """The alignment spans the columns `start:end`."""
    loss: float
    """The log-likelihood of the greedy path minus that of the name over these columns, in nats."""
    max_loss: float
    """The largest contribution of one column to `loss`."""
    matched_count: float
    """Characters of the name that are aligned with a column."""
    occluded_before: float
    occluded_after: float
    occluded_within: float
    """Unmatched characters of the name before the first match, after the last, and in gaps."""
    deleted_count: float
    """Unmatched characters of the name between two matches with no gap."""
    adjoining_count: float
    """Other characters that adjoin the match without a space."""
    displaced_count: float
    """Other characters at the positions of those occluded before and after."""
    same_line_count: float
    """Other characters of the name's script in the matched lines."""
    other_line_count: float
    """The same in the block's other lines. Characters of smaller lines have less weight."""
    space_count: float
    confidence: float
    """The mean probability of the matched characters."""


# The kernels store an `Alignment` as an array row with these columns.
(
    _NAME_INDEX,
    _SCORE,
    _START,
    _END,
    _LOSS,
    _MAX_LOSS,
    _MATCHED_COUNT,
    _OCCLUDED_BEFORE,
    _OCCLUDED_AFTER,
    _OCCLUDED_WITHIN,
    _DELETED_COUNT,
    _ADJOINING_COUNT,
    _DISPLACED_COUNT,
    _SAME_LINE_COUNT,
    _OTHER_LINE_COUNT,
    _SPACE_COUNT,
    _CONFIDENCE,
) = range(_FIELD_COUNT := len(Alignment._fields))

# Name-independent statistics of a CTC column: the weight of a character that it emits; the loss of a blank
# and of a symbol outside its top k; the weight of the characters before and after it in the same word; and
# whether it is in a gap.
_CHARACTER_WEIGHT, _BLANK_LOSS, _UNLISTED_LOSS, _RUN_BEFORE, _RUN_AFTER, _IS_GAP = range(6)


class Lexicon:
    """Normalized names, which are addressed by their index in `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        normalized_names = list(map(normalize_text, names))
        self._characters = np.frombuffer("".join(normalized_names).encode("utf-32-le"), np.int32).copy()
        self._starts = np.cumsum([0, *map(len, normalized_names)])

    def match_text(self, block_text: BlockText, min_score: float) -> list[Alignment]:
        """Return the shortlisted names' alignments with `block_text` above `min_score`, the best first."""
        name_indices = _select_shortlist(
            self._characters, self._starts, block_text.symbols, block_text.probabilities
        )
        return self.align_names(block_text, name_indices, min_score) if len(name_indices) else []

    def align_names(
        self, block_text: BlockText, name_indices: Array, min_score: float = -np.inf
    ) -> list[Alignment]:
        """Return the alignments of int64 `name_indices` with `block_text` above `min_score`, best first."""
        rows = _compute_alignments(
            self._characters,
            self._starts,
            name_indices,
            block_text.symbols,
            block_text.probabilities,
            block_text.line_indices,
            block_text.line_heights,
        )
        alignments = [
            Alignment(int(name_index), score, int(start), int(end), *statistics)
            for name_index, score, start, end, *statistics in rows.tolist()
            if score > min_score and end
        ]
        return sorted(alignments, key=lambda alignment: -alignment.score)


@kernel
def _hash_bigram(first: int, second: int) -> int:
    return (first * 131 + second * 7 + (second >> 6)) % BIGRAM_TABLE_SIZE


@kernel
def _select_shortlist(characters: Array, starts: Array, symbols: Array, probabilities: Array) -> Array:
    """Return the indices of the names with the largest fraction of their bigrams in `symbols`.

    `symbols` is `(columns, TOP_K)`. A count would favor long names, which share many bigrams with any text.

    Name `i` is `characters[starts[i] : starts[i + 1]]`.
    """
    bigram_weights, is_emitted = np.zeros(BIGRAM_TABLE_SIZE, np.float32), mark_emissions(symbols[:, 0])
    for left in range(len(symbols)):
        for k in range(TOP_K):
            if symbols[left, k] <= SPACE or probabilities[left, k] < 0.02:
                continue
            skipped_count = np.float32(0)  # the expected number of characters between `left` and `right`
            for right in range(left + 1, len(symbols)):
                for j in range(TOP_K):
                    if symbols[right, j] > SPACE and probabilities[right, j] >= 0.02:
                        slot = _hash_bigram(symbols[left, k], symbols[right, j])
                        joint_probability = probabilities[left, k] * probabilities[right, j]
                        weight = 1 + 0.08 * np.log(joint_probability) - 0.6 * skipped_count
                        bigram_weights[slot] = max(bigram_weights[slot], weight)
                if symbols[right, 0] > SPACE and is_emitted[right]:
                    skipped_count += probabilities[right, 0]
                if skipped_count > 1.1:
                    break
    top_indices, top_scores = np.empty(SHORTLIST_SIZE, np.int64), np.full(SHORTLIST_SIZE, -1e9, np.float32)
    candidate_count = 0
    for name_index in range(len(starts) - 1):
        shared_weight, bigram_count = np.float32(0), starts[name_index + 1] - starts[name_index] - 1
        for i in range(starts[name_index], starts[name_index + 1] - 1):
            shared_weight += bigram_weights[_hash_bigram(characters[i], characters[i + 1])]
        if shared_weight > 0.3 * bigram_count:
            insert_top_k(top_indices, top_scores, name_index, shared_weight / (bigram_count + 1))
            candidate_count += 1
    return top_indices[: min(candidate_count, SHORTLIST_SIZE)]


@kernel
def _compute_alignments(
    characters: Array,
    starts: Array,
    name_indices: Array,
    symbols: Array,
    probabilities: Array,
    line_indices: Array,
    line_heights: Array,
) -> Array:
    """Return an `Alignment` row for each of `name_indices`. The last four arguments are a `BlockText`'s."""
    losses = np.empty(probabilities.shape, np.float32)
    for t in range(len(probabilities)):
        for k in range(TOP_K):
            log_ratio = np.log(probabilities[t, 0] / (probabilities[t, k] + 1e-9))
            losses[t, k] = min(log_ratio, MAX_SUBSTITUTION_COST)
    column_stats = _compute_column_stats(symbols, probabilities, line_indices)
    rows = np.zeros((len(name_indices), _FIELD_COUNT))
    for i, name_index in enumerate(name_indices):
        name = characters[starts[name_index] : starts[name_index + 1]]
        path, rows[i, _SCORE] = _run_viterbi(name, symbols, losses, column_stats)
        rows[i, _NAME_INDEX] = name_index
        _measure_alignment(
            name, path, symbols, probabilities, losses, column_stats, line_indices, line_heights, rows[i]
        )
    return rows


@kernel
def _compute_column_stats(symbols: Array, probabilities: Array, line_indices: Array) -> Array:
    """Return `(columns, 6)`: the statistics from `_CHARACTER_WEIGHT` to `_IS_GAP`."""
    count = len(symbols)
    stats, is_emitted = np.zeros((count, 6), np.float32), mark_emissions(symbols[:, 0])
    for t in range(count):
        blank_probability = 1e-9  # of a blank or a space
        for k in range(TOP_K):
            blank_probability += probabilities[t, k] * (symbols[t, k] <= SPACE)
        blank_loss = np.log(probabilities[t, 0] / blank_probability)
        stats[t, _BLANK_LOSS] = min(max(blank_loss, 0), MAX_SUBSTITUTION_COST)
        unlisted_loss = np.log(2 * probabilities[t, 0] / (probabilities[t, TOP_K - 1] + 1e-9))
        stats[t, _UNLISTED_LOSS] = min(unlisted_loss, MAX_SUBSTITUTION_COST)
        if symbols[t, 0] > SPACE and is_emitted[t]:
            stats[t, _CHARACTER_WEIGHT] = probabilities[t, 0] ** 2
    for side, step in ((_RUN_BEFORE, 1), (_RUN_AFTER, -1)):
        run_length, was_chinese = 0.0, False
        for t in range(0 if step > 0 else count - 1, count if step > 0 else -1, step):
            if symbols[t, 0] > SPACE and (symbols[t, 0] >= FIRST_CHINESE_CODE_POINT) != was_chinese:
                run_length, was_chinese = 0.0, not was_chinese  # a change of script starts a new word
            stats[t, side] = run_length
            run_length += stats[t, _CHARACTER_WEIGHT]
            for k in range(TOP_K):
                run_length *= 1 - min(probabilities[t, k], 1) * (symbols[t, k] == SPACE)
    gap_start = 0
    for t in range(count):
        if symbols[t, 0] > SPACE:
            gap_start = t + 1
        is_line_end = t + 1 < count and line_indices[t + 1] != line_indices[t]
        stats[t, _IS_GAP] = t - gap_start >= MIN_GAP_COLUMNS or is_line_end
    return stats


@kernel
def _get_character_loss(character: int, t: int, symbols: Array, losses: Array, column_stats: Array) -> float:
    """Return the loss of `character` in column `t`. `symbols` and `losses` are `(columns, TOP_K)`."""
    for k in range(TOP_K):
        if symbols[t, k] == character:
            return losses[t, k]
    return column_stats[t, _UNLISTED_LOSS]


@kernel
def _run_viterbi(name: Array, symbols: Array, losses: Array, column_stats: Array) -> tuple[Array, float]:
    """Return the best path and its score. The path has each column's index into `name`, or -1.

    State `2 * i` is character `i`, and state `2 * i + 1` is the blank after it. `name` is `(length,)`, and
    `symbols` and `losses` are `(columns, TOP_K)`.
    """
    column_count, state_count = len(symbols), 2 * len(name)
    scores, previous = np.full(state_count, -1e9, np.float32), np.full(state_count, -1e9, np.float32)
    backpointers = np.full((column_count, state_count), -1, np.int16)
    best_score, best_column, best_state = np.float32(-1e8), -1, 0
    for t in range(column_count):
        scores, previous = previous, scores
        skip_cost = OCCLUSION_COST if column_stats[t, _IS_GAP] else DELETION_COST
        for i in range(len(name)):
            reward = CHINESE_REWARD if name[i] >= FIRST_CHINESE_CODE_POINT else LATIN_REWARD
            adjoining_before = min(column_stats[t, _RUN_BEFORE], MAX_ADJOINING_COUNT)
            score, source = reward - OCCLUSION_COST * i - ADJOINING_COST * adjoining_before, -1  # start here
            if previous[2 * i] > score:
                score, source = previous[2 * i], 2 * i
            for state in range(max(2 * i - 2, 0), 2 * i):
                if previous[state] + reward > score:
                    score, source = previous[state] + reward, state
            scores[2 * i] = score - _get_character_loss(name[i], t, symbols, losses, column_stats)
            backpointers[t, 2 * i] = source
            source = 2 * i + (previous[2 * i + 1] > previous[2 * i])
            scores[2 * i + 1] = previous[source] - column_stats[t, _BLANK_LOSS]
            backpointers[t, 2 * i + 1] = source
            if i and scores[2 * i - 1] - skip_cost > scores[2 * i + 1]:  # skip character i
                scores[2 * i + 1] = scores[2 * i - 1] - skip_cost
                backpointers[t, 2 * i + 1] = backpointers[t, 2 * i - 1]
            final_score = (
                scores[2 * i]
                - OCCLUSION_COST * (len(name) - 1 - i)
                - ADJOINING_COST * min(column_stats[t, _RUN_AFTER], MAX_ADJOINING_COUNT)
            )
            if final_score > best_score:
                best_score, best_column, best_state = final_score, t, 2 * i
    path, t, state = np.full(column_count, -1), best_column, best_state
    while t >= 0 and state >= 0:
        path[t] = -1 if state % 2 else state // 2
        t, state = t - 1, backpointers[t, state]
    return path, best_score


@kernel
def _measure_alignment(
    name: Array,
    path: Array,
    symbols: Array,
    probabilities: Array,
    losses: Array,
    column_stats: Array,
    line_indices: Array,
    line_heights: Array,
    row: Array,
) -> None:
    """Fill the `Alignment` `row` from `_START` on. `path` is from `_run_viterbi`.

    `symbols`, `probabilities` and `losses` are `(columns, TOP_K)`. `line_indices` and `line_heights` are a
    `BlockText`'s.
    """
    matched_columns = np.flatnonzero(path >= 0)
    if not len(matched_columns):
        return
    start, end = matched_columns[0], matched_columns[-1] + 1
    loss = max_loss = space_count = occluded_within = deleted_count = 0.0
    character_probabilities, previous_index, has_gap = np.full(len(name), -1.0), path[start], False
    for t in range(start, end):
        index = path[t]
        if index >= 0:
            column_loss = _get_character_loss(name[index], t, symbols, losses, column_stats)
        else:
            column_loss = column_stats[t, _BLANK_LOSS]
        loss, max_loss = loss + column_loss, max(max_loss, column_loss)
        space_count += probabilities[t, 0] * (symbols[t, 0] == SPACE and symbols[t - 1, 0] != SPACE)
        has_gap |= column_stats[t, _IS_GAP] > 0
        if index >= 0:
            probability = probabilities[t, 0] * np.exp(-column_loss)
            character_probabilities[index] = max(character_probabilities[index], probability)
            skipped_count = max(index - previous_index - 1, 0)
            if has_gap:
                occluded_within += skipped_count
            else:
                deleted_count += skipped_count
            previous_index, has_gap = index, False
    matched_count = probability_sum = 0.0
    for character_probability in character_probabilities:
        matched_count += character_probability >= 0
        probability_sum += max(character_probability, 0)
    other_counts = np.zeros((2, 2))  # rows: before and after the match; columns: same line and other lines
    is_chinese_name = name[0] >= FIRST_CHINESE_CODE_POINT
    for t in range(len(path)):
        if not start <= t < end and (symbols[t, 0] >= FIRST_CHINESE_CODE_POINT) == is_chinese_name:
            is_same_line = line_indices[start] <= line_indices[t] <= line_indices[end - 1]
            weight = min(1.15 * line_heights[line_indices[t]] / line_heights[line_indices[start]], 1) ** 4
            other_counts[int(t >= end), int(not is_same_line)] += column_stats[t, _CHARACTER_WEIGHT] * weight
    occluded_before, occluded_after = path[start], len(name) - 1 - path[end - 1]
    row[_START], row[_END], row[_LOSS], row[_MAX_LOSS] = start, end, loss, max_loss
    row[_MATCHED_COUNT], row[_DELETED_COUNT] = matched_count, deleted_count
    row[_OCCLUDED_BEFORE], row[_OCCLUDED_AFTER] = occluded_before, occluded_after
    row[_OCCLUDED_WITHIN] = occluded_within
    row[_ADJOINING_COUNT] = column_stats[start, _RUN_BEFORE] + column_stats[end - 1, _RUN_AFTER]
    displaced_before = min(occluded_before, other_counts[0].sum())
    row[_DISPLACED_COUNT] = displaced_before + min(occluded_after, other_counts[1].sum())
    row[_SAME_LINE_COUNT] = other_counts[0, 0] + other_counts[1, 0]
    row[_OTHER_LINE_COUNT] = other_counts[0, 1] + other_counts[1, 1]
    row[_SPACE_COUNT], row[_CONFIDENCE] = space_count, probability_sum / matched_count
