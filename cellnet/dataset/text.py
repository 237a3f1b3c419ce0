"""Vocabularies, tokenizers and other transforms of strings."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from cellnet import _checks, _messages
from cellnet._io import text_files
from cellnet._io.data_error import DataError
from cellnet.dataset import _rows
from cellnet.dataset._dataset import Dataset, Names
from cellnet.dataset._rows import Column
from cellnet.dataset._transform import RowTransform, Transform, UserFunction, numpy_dtype

__all__ = [
    "AddToken", "BasicTokenizer", "BertTokenizer", "Lookup", "PythonTokenizer", "ToNumber", "Truncate",
    "TruncateSequencePair", "UnicodeCharTokenizer", "Vocab", "WhitespaceTokenizer", "WordpieceTokenizer", "to_str",
]  # fmt: skip

Tokens = Sequence[str] | None


class Vocab:
    """Tokens with their ids. The `special_tokens` get the first ids, or without `special_first` the last.

    >>> Vocab.from_list(["cat", "dog"], special_tokens=["<pad>"]).tokens_to_ids(["dog", "<pad>", "cow"])
    [2, 0, -1]
    """

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}
        self._tokens: dict[int, str] = {}

    @classmethod
    def from_dict(cls, word_dict: Mapping[str, int]) -> Self:
        """From the id of each token."""
        vocab = cls()
        for token, number in word_dict.items():
            if not isinstance(token, str):
                raise TypeError(f"Vocab: a token must be a string, but got {token!r}.")
            vocab._ids[str(token)] = _checks.integer("Vocab", f"the id of {token!r}", number, 0)
        vocab._tokens = {number: token for token, number in vocab._ids.items()}
        return vocab

    @classmethod
    def from_list(cls, word_list: Iterable[str], special_tokens: Tokens = None, special_first: bool = True) -> Self:
        """Number the tokens in their order."""
        return cls._numbered("Vocab", word_list, special_tokens, special_first)

    @classmethod
    def from_file(
        cls,
        file_path: str | os.PathLike[str],
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Tokens = None,
        special_first: bool = True,
    ) -> Self:
        """From the first `vocab_size` lines of a UTF-8 file. A line's token is what comes before `delimiter`."""
        lines = [line.rstrip("\r\n") for line in text_files.Lines(Path(file_path).expanduser())]
        while lines and not lines[-1]:
            lines.pop()
        if not lines:
            raise DataError(f"{file_path} is empty. A vocabulary has a token on each line.")
        lines = lines if vocab_size in (None, -1) else lines[: _checks.integer("Vocab", "vocab_size", vocab_size)]
        words = [line.partition(delimiter)[0] for line in lines] if delimiter else lines
        for number, word in enumerate(words, 1):
            # One space is a token of many vocabularies of characters.
            if not word or word[1:].endswith((" ", "\t")):
                _messages.warn(
                    f"{file_path}, line {number}: {word!r} is empty or ends in a space, and gets an id as it stands. "
                    "Correct the file if that is no token."
                )
                break
        return cls._numbered(str(file_path), words, special_tokens, special_first)

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        columns: Names | None = None,
        freq_range: tuple[int | None, int | None] | None = None,
        top_k: int | None = None,
        special_tokens: Tokens = None,
        special_first: bool = True,
    ) -> Self:
        """The `top_k` commonest tokens of `columns` whose counts lie in `freq_range`. Ties go in alphabetical order."""
        counts = Counter[str]()
        for row in dataset.create_tuple_iterator(columns, 1, output_numpy=True):
            for array in row:
                counts.update(_strings("Vocab.from_dataset", array))
        least, most = freq_range or (None, None)
        words = [word for word, count in counts.items() if (least or 0) <= count <= (count if most is None else most)]
        words = sorted(set(words) - set(special_tokens or ()), key=lambda word: (-counts[word], word))
        top_k = None if top_k is None else _checks.integer("Vocab", "top_k", top_k)
        return cls.from_list(words[:top_k], special_tokens, special_first)

    @classmethod
    def _numbered(cls, owner: str, words: Iterable[str], special: Tokens, special_first: bool) -> Self:
        if isinstance(words, str) or isinstance(special, str):
            raise TypeError(f"{owner}: tokens come in a list, but got the string {special or words!r:.80}.")
        tokens = [*(special or ()), *words] if special_first else [*words, *(special or ())]
        for token, count in Counter(tokens).most_common(1):
            if count > 1:
                raise ValueError(f"{owner} has the token {token!r} {count} times, with special_tokens. Keep one.")
        return cls.from_dict({token: number for number, token in enumerate(tokens)})

    def vocab(self) -> dict[str, int]:
        """The id of each token."""
        return dict(self._ids)

    def tokens_to_ids(self, tokens: str | Sequence[str] | np.ndarray) -> int | list[int]:
        """The ids, with -1 for an unknown token. One token gives one id, even if it came in a list."""
        ids = [self._ids.get(token, -1) for token in _strings("tokens_to_ids", np.asarray(tokens))]
        return ids[0] if len(ids) == 1 else ids

    def ids_to_tokens(self, ids: int | Sequence[int] | np.ndarray) -> str | list[str]:
        """The tokens, with an empty one for an unknown id. One id gives one token, even if it came in a list."""
        tokens = [self._tokens.get(_checks.integer("ids_to_tokens", "an id", n, 0), "") for n in np.ravel(ids).tolist()]
        return tokens[0] if len(tokens) == 1 else tokens


class Lookup(RowTransform):
    """The id of each token, by default as int32. Without `unknown_token`, one that `vocab` lacks is an error."""

    def __init__(self, vocab: Vocab, unknown_token: str | None = None, data_type: Any = np.int32) -> None:
        self._ids, self._dtype = _ids_of("Lookup", vocab), numpy_dtype("Lookup", data_type)
        if unknown_token is not None and unknown_token not in self._ids:
            raise ValueError(
                f"Lookup: the vocabulary lacks the unknown_token {unknown_token!r}. Add it to special_tokens."
            )
        self._unknown = None if unknown_token is None else self._ids[unknown_token]

    def _value(self, value: np.ndarray) -> np.ndarray:
        tokens = _strings("Lookup", value)
        ids = [self._ids.get(token, self._unknown) for token in tokens]
        if None in ids:
            raise ValueError(f"Lookup: the vocabulary lacks {tokens[ids.index(None)]!r}. Pass an unknown_token.")
        return np.array(ids, self._dtype).reshape(value.shape)


class ToNumber(RowTransform):
    """Read each string as a number of `data_type`."""

    def __init__(self, data_type: Any) -> None:
        self._dtype = numpy_dtype("ToNumber", data_type)

    def _value(self, value: np.ndarray) -> np.ndarray:
        texts = _strings("ToNumber", value)
        try:
            numbers = [int(text) if text.strip(" +-").isdecimal() else float(text) for text in texts]
            return np.array(numbers, self._dtype).reshape(value.shape)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"ToNumber cannot read a string as {self._dtype}: {error}.") from None


class Truncate(RowTransform):
    """Keep the first `max_seq_len` items of the last axis."""

    def __init__(self, max_seq_len: int) -> None:
        self._length = _checks.integer("Truncate", "max_seq_len", max_seq_len)

    def _value(self, value: np.ndarray) -> np.ndarray:
        return _sequence("Truncate", value)[..., : self._length]


class TruncateSequencePair(Transform):
    """Shorten the longer of two columns, or else the second, until together they have `max_length` items."""

    def __init__(self, max_length: int) -> None:
        self._length = _checks.integer("TruncateSequencePair", "max_length", max_length, 0)

    def _apply(self, columns: list[Column], keys: Column) -> list[Column]:
        if len(columns) != 2:
            raise ValueError(f"TruncateSequencePair takes two input_columns, but got {len(columns)}.")
        pairs = []
        for row in zip(*map(_rows.cells, columns), strict=True):
            first, second = (_sequence("TruncateSequencePair", value) for value in row)
            first = first[: max(self._length - len(second), (self._length + 1) // 2)]
            pairs.append((first, second[: self._length - len(first)]))
        return _rows.rows_of(pairs, keys).columns


class AddToken(RowTransform):
    """Put `token` at the beginning of the last axis, or at its end."""

    def __init__(self, token: str, begin: bool = True) -> None:
        self._token, self._begin = token, _checks.flag("AddToken", "begin", begin)

    def _value(self, value: np.ndarray) -> np.ndarray:
        token = _rows.filled("AddToken", _sequence("AddToken", value), (*value.shape[:-1], 1), self._token)
        return np.concatenate([token, value] if self._begin else [value, token], -1)


class PythonTokenizer(UserFunction):
    """Split a string with `tokenizer`, a function that returns a list of strings."""

    def __init__(self, tokenizer: Callable[[str], Sequence[str]]) -> None:
        super().__init__(lambda value: np.array(tokenizer(_text("PythonTokenizer", value)), str))

    __call__ = Transform.__call__


class _Tokenizer(RowTransform):
    def __init__(self, with_offsets: bool = False) -> None:
        _checks.only(type(self).__name__, "with_offsets", with_offsets, False)

    def _value(self, value: np.ndarray) -> np.ndarray:
        return np.array(list(self._split(_text(type(self).__name__, value))) or [""])

    def _split(self, text: str) -> Iterable[str]:
        raise NotImplementedError


class WhitespaceTokenizer(_Tokenizer):
    """Split a string at white space."""

    def _split(self, text: str) -> Iterable[str]:
        return text.split()


class UnicodeCharTokenizer(_Tokenizer):
    """Split a string into its characters."""

    def _split(self, text: str) -> Iterable[str]:
        return text


class BasicTokenizer(_Tokenizer):
    """Split a string into words, single punctuation marks and single Chinese characters, as BERT does.

    `lower_case` also drops accents, and `preserve_unused_token` keeps ``[CLS]``, ``[unused1]`` and the like whole.
    """

    _SPECIAL = re.compile(r"(\[(?:CLS|SEP|UNK|PAD|MASK|unused\d+)\])")
    _ALONE = re.compile("[!-/:-@[-`{-~\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0002fa1f]")

    def __init__(
        self,
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: None = None,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        _checks.only(type(self).__name__, "keep_whitespace", keep_whitespace, False)
        _checks.only(type(self).__name__, "normalization_form", normalization_form, None)
        self._lower, self._preserve = lower_case, preserve_unused_token

    def _split(self, text: str) -> Iterator[str]:
        for n, part in enumerate(self._SPECIAL.split(text) if self._preserve else [text]):
            if n % 2:
                yield part
            else:
                plain = (
                    unicodedata.normalize("NFD", unicodedata.normalize("NFKC", part).casefold())
                    if self._lower
                    else part
                )
                yield from "".join(map(self._spaced, plain)).split()

    def _spaced(self, letter: str) -> str:
        kind = unicodedata.category(letter)
        if kind[0] == "P" or self._ALONE.match(letter):
            return f" {letter} "
        return " " if kind in ("Cc", "Cf") else "" if kind == "Mn" and self._lower else letter


class WordpieceTokenizer(_Tokenizer):
    """Split each word into the longest pieces that `vocab` has. A word that cannot be split becomes `unknown_token`."""

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        with_offsets: bool = False,
    ) -> None:
        super().__init__(with_offsets)
        self._ids, self._mark, self._unknown = _ids_of("WordpieceTokenizer", vocab), suffix_indicator, unknown_token
        self._longest = _checks.integer("WordpieceTokenizer", "max_bytes_per_token", max_bytes_per_token, 0)

    def _value(self, value: np.ndarray) -> np.ndarray:
        return np.array(
            [piece for word in _strings("WordpieceTokenizer", value) for piece in self._split(word)] or [""]
        )

    def _split(self, text: str) -> Iterable[str]:
        pieces, rest, fits = list[str](), text, len(text.encode()) <= self._longest
        while rest:
            mark = self._mark if pieces else ""
            end = next((n for n in range(len(rest) * fits, 0, -1) if mark + rest[:n] in self._ids), 0)
            if not end:
                return [self._unknown or text]
            pieces.append(mark + rest[:end])
            rest = rest[end:]
        return pieces


class BertTokenizer(BasicTokenizer):
    """`BasicTokenizer`, and then `WordpieceTokenizer`."""

    def __init__(
        self,
        vocab: Vocab,
        suffix_indicator: str = "##",
        max_bytes_per_token: int = 100,
        unknown_token: str = "[UNK]",
        lower_case: bool = False,
        keep_whitespace: bool = False,
        normalization_form: None = None,
        preserve_unused_token: bool = True,
        with_offsets: bool = False,
    ) -> None:
        super().__init__(lower_case, keep_whitespace, normalization_form, preserve_unused_token, with_offsets)
        self._pieces = WordpieceTokenizer(vocab, suffix_indicator, max_bytes_per_token, unknown_token)

    def _value(self, value: np.ndarray) -> np.ndarray:
        return self._pieces._value(super()._value(value))


def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """An array of bytes as one of strings."""
    return array if array.dtype.kind == "U" else np.char.decode(array, encoding)


def _ids_of(owner: str, vocab: Any) -> dict[str, int]:
    if not isinstance(vocab, Vocab):
        raise TypeError(f"{owner} takes a Vocab, such as Vocab.from_dict(ids), but got a {type(vocab).__name__}.")
    return vocab._ids


def _strings(owner: str, array: np.ndarray) -> list[str]:
    if array.size and array.dtype.kind not in "SU":
        raise TypeError(f"{owner} takes strings, but got {array.dtype}. Check the column.")
    return to_str(array).ravel().tolist() if array.size else []


def _text(owner: str, array: np.ndarray) -> str:
    if len(strings := _strings(owner, array)) != 1:
        raise ValueError(f"{owner} takes one string, but got an array of shape {array.shape}. Tokenize before batch.")
    return strings[0]


def _sequence(owner: str, array: np.ndarray) -> np.ndarray:
    if not array.ndim:
        raise ValueError(f"{owner} takes a sequence, but got the single value {array!s:.80}. Tokenize first.")
    return array


__getattr__ = _messages.explain_lacking(__name__)
