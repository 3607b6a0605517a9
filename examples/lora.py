"""Fine-tuning a pretrained transformer over 5G, with LoRA and in full. It tells which kind of thing a definition is of.

    pip install peft transformers
    sudo apt install wordnet-base
    fadeline run examples/lora.toml
    python examples/lora.py runs/lora/RUN adapter  # for PeftModel.from_pretrained(Classifier(6), "adapter")

The definitions are WordNet 3.0's, from Princeton University. Without Debian's package, point options.wordnet at its
file data.noun.
"""

import json
import sys
from pathlib import Path

import numpy as np
import peft
import torch
import transformers
from safetensors.torch import load_file

import fadeline

PRETRAINED = "sentence-transformers/all-MiniLM-L6-v2"
KINDS = ("05", "06", "08", "13", "18", "20")  # WordNet's animals, artifacts, body parts, foods, people and plants
TRAINING, TEST, TOKENS = 60, 30, 16  # definitions of each kind, and how much of each is read
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(wordnet: str = "/usr/share/wordnet/data.noun", pretrained: str = PRETRAINED) -> dict[str, np.ndarray]:
    lines, rng = Path(wordnet).read_text(encoding="utf-8").splitlines(), np.random.default_rng(0)
    by_kind = ([line.partition("| ")[2] for line in lines if line[9:11] == kind] for kind in KINDS)
    texts = np.array([rng.choice(each, TRAINING + TEST, replace=False) for each in by_kind]).T.ravel().tolist()
    tokenizer = transformers.AutoTokenizer.from_pretrained(pretrained)
    tokens = np.array(tokenizer(texts, padding="max_length", truncation=True, max_length=TOKENS)["input_ids"])
    labels, cut = np.arange(len(texts)) % len(KINDS), TRAINING * len(KINDS)
    return {"x_train": tokens[:cut], "y_train": labels[:cut], "x_test": tokens[cut:], "y_test": labels[cut:]}


class Classifier(torch.nn.Module):
    def __init__(self, classes: int, pretrained: str = PRETRAINED) -> None:
        super().__init__()
        self.encoder = transformers.AutoModel.from_pretrained(pretrained, add_pooling_layer=False)
        self.head = torch.nn.Linear(self.encoder.config.hidden_size, classes)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        is_read = tokens != self.encoder.config.pad_token_id
        states = self.encoder(input_ids=tokens, attention_mask=is_read).last_hidden_state
        return self.head((states * is_read[..., None]).sum(dim=1) / is_read.sum(dim=1, keepdim=True))


def build(classes: int, rank: int = 4, pretrained: str = PRETRAINED) -> torch.nn.Module:
    """With a rank of 0, every weight is trained."""
    if not rank:
        return Classifier(classes, pretrained)
    adapter = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=["query", "value"], modules_to_save=["head"])
    return peft.get_peft_model(Classifier(classes, pretrained), adapter)


def export(run: str, folder: str) -> None:
    """Save what a run with LoRA has trained, as peft saves an adapter."""
    seed = json.loads(Path(run, "run.json").read_text())["seed"]
    model = fadeline.build_model(Path(run).parent / "scenario.toml", {"seed": seed})
    if model.load_state_dict(load_file(Path(run, "model.safetensors")), strict=False).unexpected_keys:
        sys.exit(f"{run} did not train this adapter.")
    model.save_pretrained(folder)


if __name__ == "__main__":
    export(*sys.argv[1:])
