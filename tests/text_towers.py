"""Tiny SigLIPs and CLIPs, saved by their makers' libraries."""

import json

import safetensors.torch
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from reap_ray.data.loading.transforms import centre_crop, stack
from reap_ray.data.prompts import prompts_of
from tests.support import picture, write

NAMES = ["ant", "bee", "cat", "dog", "eel"]
"""Of the classes 0 to 4 of `picture`."""
_WORDS = [*NAMES, "a", "an", "photo", "image", "of", "this", "is", ".", "sketch", "class", "1", "2"]
_TOWER = {"hidden_size": 32, "intermediate_size": 50, "num_hidden_layers": 2}
_TOWER |= {"num_attention_heads": 2}
PIXELS = {"mean": [0.4, 0.5, 0.6], "std": [0.3, 0.2, 0.1]}


def save_tokenizer(folder):
    vocabulary = {word: n for n, word in enumerate(["<pad>", "<unk>", *_WORDS, "</s>"])}
    words = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    end = ("</s>", vocabulary["</s>"])
    words.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[end])
    special = {"pad_token": "<pad>", "unk_token": "<unk>", "eos_token": "</s>"}
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, **special)
    tokenizer.save_pretrained(folder)
    return tokenizer


def shaken(model, by=0.08):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += by * torch.randn_like(parameter)
    return model.eval()


def tokens_of(tokenizer, texts):
    return tokenizer(texts, padding="max_length", max_length=12, return_tensors="pt")["input_ids"]


def transformers_model(folder, kind, **vision):
    torch.manual_seed(0)
    tokenizer = save_tokenizer(folder)
    text = _TOWER | {"vocab_size": len(tokenizer), "max_position_embeddings": 12}
    text |= {"eos_token_id": tokenizer.eos_token_id, "bos_token_id": 0, "pad_token_id": 0}
    vision = _TOWER | {"image_size": 32, "patch_size": 8} | vision
    extra = {"projection_dim": 24} if kind == "CLIP" else {}
    config = getattr(transformers, f"{kind}Config")(text_config=text, vision_config=vision, **extra)
    model = shaken(getattr(transformers, f"{kind}Model")(config))
    model.save_pretrained(folder)
    return model, tokenizer


def open_clip_model(folder, kind):
    import open_clip

    torch.manual_seed(0)
    config = {"embed_dim": 24, "text_cfg": {"context_length": 12, "width": 16, "heads": 2}}
    config["text_cfg"]["layers"] = 1
    if kind == "siglip":
        shape = {"img_size": 32, "patch_size": 8, "embed_dim": 24, "depth": 2, "num_heads": 2}
        config["custom_text"] = True
        config["vision_cfg"] = {
            "image_size": 32,
            "timm_model_name": "vit_base_patch16_siglip_224",
            "timm_pool": "map",
            "timm_proj": "none",
            "timm_model_kwargs": shape | {"act_layer": "gelu_tanh"},
        }
        config["text_cfg"] |= {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}
        size = len(save_tokenizer(folder))
        config["text_cfg"] |= {"hf_tokenizer_name": "lab/model", "vocab_size": size}
    else:
        config["quick_gelu"] = kind == "quick clip"
        shape = {"layers": 2, "width": 32, "head_width": 8}
        config["vision_cfg"] = shape | {"image_size": 32, "patch_size": 8}
    stored = {"model_cfg": config, "preprocess_cfg": PIXELS}
    write(folder / "open_clip_config.json", json.dumps(stored))
    model = shaken(open_clip.create_model(f"local-dir:{folder}", load_weights=False))
    safetensors.torch.save_file(model.state_dict(), folder / "open_clip_model.safetensors")
    return model, open_clip.get_tokenizer(f"local-dir:{folder}")


@torch.no_grad()
def knowing_siglip(folder):
    """Its text head is solved so that each of NAMES points at its own pictures."""
    model, tokenizer = transformers_model(folder, "Siglip")
    pictures = [centre_crop(picture(c, 100 + n), 32) for c in range(5) for n in range(20)]
    features = model.vision_model(stack(pictures) / 127.5 - 1).pooler_output
    features = torch.nn.functional.normalize(features)
    wanted = torch.eye(5).repeat_interleave(20, dim=0) - 0.2
    gram = features.T @ features + 0.01 * torch.eye(32)
    aims = torch.linalg.solve(gram, features.T @ wanted).T
    # One more direction, which no picture has, gives the names equal lengths.
    spare, longest = torch.linalg.svd(features).Vh[-1], 1.01 * aims.norm(dim=1).max()
    aims += (longest**2 - aims.square().sum(dim=1, keepdim=True)).sqrt() * spare
    texts = [text for texts in prompts_of(NAMES).by_class for text in texts]
    hidden = model.text_model(tokens_of(tokenizer, texts)).last_hidden_state[:, -1]
    head = model.text_model.head
    head.weight.copy_((torch.linalg.pinv(hidden) @ aims.repeat_interleave(4, dim=0)).T)
    head.bias.zero_()
    model.logit_scale.fill_((12 * longest).log())
    model.save_pretrained(folder)
    return folder


def write_named(folder, names, numbers, noise=60):
    """`names` maps a folder's name to the class of `picture` that it holds."""
    for name, label in names.items():
        for number in numbers:
            write(folder / name / f"{label}-{number}.png", picture(label, number, noise))
    return folder
