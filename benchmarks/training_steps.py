"""The steps of training that `predictions.py` measures. None played a part in any fit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers as hub

BF16 = torch.bfloat16
LLAMA_1B: dict[str, Any] = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "AdamW": torch.optim.AdamW,
    "fused AdamW": partial(torch.optim.AdamW, fused=True),
    "SGD": partial(torch.optim.SGD, lr=1e-3, momentum=0.9),
}
MODELS: dict[str, Callable[[], Any]] = {
    "GPT-2": lambda: hub.GPT2LMHeadModel(hub.GPT2Config(use_cache=False)),
    "BERT-base": lambda: hub.BertForMaskedLM(hub.BertConfig()),
    "ViT-base": lambda: hub.ViTForImageClassification(hub.ViTConfig()),
    "Llama 3.2 1B": lambda: hub.LlamaForCausalLM(hub.LlamaConfig(**LLAMA_1B, use_cache=False)),
    "ResNet-50": lambda: hub.ResNetForImageClassification(hub.ResNetConfig()),
    "ConvNeXt-tiny": lambda: hub.ConvNextForImageClassification(hub.ConvNextConfig()),
}


@dataclass(frozen=True)
class Training:
    """With no `length`, the inputs are images."""

    model: str
    batch: int
    length: int | None = None
    optimizer: str = "AdamW"
    autocast: bool = False
    checkpointing: bool = False
    channels_last: bool = False

    def __str__(self) -> str:
        size = f"{self.batch} × {self.length}" if self.length else f"{self.batch} images"
        switches = (name.replace("_", " ") for name, value in vars(self).items() if value is True)
        return ", ".join([self.model, size, self.optimizer, *switches])

    def built(self) -> tuple[torch.nn.Module, dict[str, Any]]:
        """The model, and all that `analyze_step` takes beside it."""
        model = MODELS[self.model]().train()
        layout = torch.channels_last if self.channels_last else torch.contiguous_format
        if self.checkpointing:
            model.activation_checkpointing_enable()
        if self.length:
            tokens = torch.randint(20_000, (self.batch, self.length))
            inputs = {"input_ids": tokens, "labels": tokens}
        else:
            images = torch.randn(self.batch, 3, 224, 224).to(memory_format=layout)
            inputs = {"pixel_values": images, "labels": torch.randint(2, (self.batch,))}
        how = {"optimizer": OPTIMIZERS[self.optimizer], "autocast": BF16 if self.autocast else None}
        return model.to(memory_format=layout), inputs | how


def steps() -> Iterator[Training]:
    yield Training("GPT-2", 8, 1024)
    yield Training("GPT-2", 16, 1024, autocast=True)
    yield Training("GPT-2", 16, 1024, "fused AdamW", autocast=True, checkpointing=True)
    yield Training("BERT-base", 32, 128, "fused AdamW")
    yield Training("BERT-base", 64, 512, autocast=True)
    yield Training("ViT-base", 128, autocast=True)
    yield Training("ViT-base", 32, checkpointing=True)
    yield Training("Llama 3.2 1B", 1, 256)
    yield Training("Llama 3.2 1B", 1, 256, "fused AdamW")
    yield Training("Llama 3.2 1B", 4, 2048, autocast=True, checkpointing=True)
    yield Training("ResNet-50", 128, optimizer="SGD")
    yield Training("ResNet-50", 256, optimizer="SGD", autocast=True)
    yield Training("ResNet-50", 256, optimizer="SGD", autocast=True, channels_last=True)
    yield Training("ConvNeXt-tiny", 128, autocast=True)
