"""The steps of training that `predictions.py` measures. None played a part in any fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers as hub

BF16 = torch.bfloat16
LLAMA_1B: dict[str, Any] = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}
LLAMA_8B_CUT: dict[str, Any] = LLAMA_1B | {"hidden_size": 4096, "intermediate_size": 14_336}
LLAMA_8B_CUT["num_hidden_layers"] = 4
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
    "4 layers of Llama 8B": lambda: hub.LlamaForCausalLM(
        hub.LlamaConfig(**LLAMA_8B_CUT, use_cache=False)
    ),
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


# Each keeps the GPU busy for longer than Python takes to launch it.
STEPS = [
    Training("GPT-2", 8, 1024),
    Training("GPT-2", 16, 1024, autocast=True),
    Training("GPT-2", 32, 1024, "fused AdamW", autocast=True, checkpointing=True),
    Training("BERT-base", 64, 128, "fused AdamW"),
    Training("BERT-base", 64, 512, autocast=True),
    Training("ViT-base", 256, autocast=True),
    Training("ViT-base", 32, checkpointing=True),
    Training("4 layers of Llama 8B", 1, 128),
    Training("4 layers of Llama 8B", 1, 256, "fused AdamW"),
    Training("Llama 3.2 1B", 4, 2048, autocast=True, checkpointing=True),
    Training("ResNet-50", 128, optimizer="SGD"),
    Training("ResNet-50", 256, optimizer="SGD", autocast=True),
    Training("ResNet-50", 256, optimizer="SGD", autocast=True, channels_last=True),
    Training("ConvNeXt-tiny", 256, autocast=True),
]
# This one does not, and shows what the model leaves out. Its time is held to no target.
BOUND_BY_PYTHON = Training("GPT-2", 1, 256, autocast=True)
