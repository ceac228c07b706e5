"""Texts to directions among an image tower's features."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from reap_ray.backbones.weights.text_files import tower_files
from reap_ray.common.errors import InputError, ReapError, first_line, name_some
from reap_ray.common.progress import Progress, log

_TEXTS_AT_ONCE = 16


@dataclass(frozen=True)
class _Tower:
    tokenize: Callable[[list[str]], Tensor]
    encode: Callable[[Tensor], Tensor]
    projection: Tensor | None
    """[shared width, feature width]: what the model does to an image's feature, if anything."""
    logit_scale: Tensor


@torch.no_grad()
def embed_texts(name: str, texts: Sequence[str]) -> Tensor:
    """[texts, feature width]. Times a feature of unit length, a row gives the model's own logit.

    A projection is moved to the texts' side. That keeps each image's ranking of the texts, and
    about the size of its logits.
    """
    with tower_files(name) as (library, folder):
        with _loading(name):
            tower = (_of_transformers if library == "transformers" else _of_open_clip)(folder)
            tokens = tower.tokenize(list(texts))
        _warn_of_cut_texts(tower, texts, tokens)
        progress, batches = Progress("Reading class names", len(texts)), []
        for batch in tokens.split(_TEXTS_AT_ONCE):
            batches.append(F.normalize(tower.encode(batch).float(), dim=1))
            progress.advance(len(batch))
    directions = torch.cat(batches)
    if (projection := tower.projection) is not None:
        stretch = projection.norm() / projection.shape[1] ** 0.5
        directions = directions @ projection / stretch
    return tower.logit_scale.exp() * directions


def _of_transformers(folder: Path) -> _Tower:
    import transformers  # it takes seconds, and only new names need it

    transformers.logging.disable_progress_bar()
    local: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **local)
    model, loaded = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True, **local
    )
    if missing := loaded["missing_keys"]:
        raise ValueError(f"it lacks {name_some(sorted(missing))}")
    # SigLIP reads its last position, and so needs the length that it was trained with.
    length = model.config.text_config.max_position_embeddings
    padded = {"padding": "max_length", "truncation": True, "max_length": length}
    return _Tower(
        lambda texts: tokenizer(texts, return_tensors="pt", **padded)["input_ids"],
        lambda tokens: model.get_text_features(input_ids=tokens).pooler_output,
        model.visual_projection.weight if hasattr(model, "visual_projection") else None,
        model.logit_scale,
    )


def _of_open_clip(folder: Path) -> _Tower:
    import open_clip

    name = f"local-dir:{folder}"
    model = open_clip.create_model(name, require_pretrained=True, pretrained_text=False).eval()
    own = dict(model.visual.named_parameters())
    projection = own.get("head.proj.weight", own.get("trunk.head.weight"))
    return _Tower(
        open_clip.get_tokenizer(name),
        model.encode_text,
        own["proj"].T if "proj" in own else projection,
        model.logit_scale,
    )


def _warn_of_cut_texts(tower: _Tower, texts: Sequence[str], tokens: Tensor) -> None:
    longer = tower.tokenize([f"{text} a" for text in texts])
    if cut := [
        text for text, *pair in zip(texts, tokens, longer, strict=True) if torch.equal(*pair)
    ]:
        log.warning(
            f"These weights read {tokens.shape[1]} tokens of a text, and lose the rest. Shorten "
            f"{name_some((repr(f'{text[:40]}…') for text in cut), 3)}."
        )


@contextmanager
def _loading(name: str) -> Iterator[None]:
    """The libraries warn of fields in the makers' own configs, and raise errors of any kind."""
    logging.disable(logging.WARNING)
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    except ReapError:
        raise
    except Exception as error:
        raise InputError(
            f"Cannot run the text tower of {name}: {first_line(error).rstrip('.')}. Download it "
            "again, or set eval.names=off."
        ) from error
    finally:
        logging.disable(logging.NOTSET)
