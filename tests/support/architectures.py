"""Small relatives of today's models, on the meta device, each with the arguments of a step."""

import torch
import transformers as hub

TEXT = {"vocab_size": 512, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
TEXT |= {"num_attention_heads": 4, "num_key_value_heads": 2}
SEQ2SEQ = {"vocab_size": 512, "d_model": 128, "decoder_start_token_id": 0, "pad_token_id": 0}
LAYERS = {"encoder_layers": 2, "decoder_layers": 2}
LAYERS |= {"encoder_attention_heads": 4, "decoder_attention_heads": 4}
SMALL = {"hidden_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}


def text():
    tokens = torch.randint(1, 512, (2, 96))
    return {"input_ids": tokens, "labels": tokens}


def images():
    return {"pixel_values": torch.randn(2, 3, 224, 224).bfloat16(), "labels": torch.tensor([0, 1])}


def spectrogram():
    return {"input_features": torch.randn(2, 80, 3000).bfloat16(), "labels": text()["labels"]}


def waveform():
    return {"input_values": torch.randn(2, 16_000).bfloat16(), "labels": torch.tensor([0, 1])}


ARCHITECTURES = {
    "Llama": ("ForCausalLM", TEXT, text),
    "Qwen3": ("ForCausalLM", TEXT, text),
    "Mixtral": ("ForCausalLM", TEXT, text),
    "Qwen3Moe": ("ForCausalLM", TEXT | {"moe_intermediate_size": 64}, text),
    "Mistral": ("ForCausalLM", TEXT | {"sliding_window": 32}, text),
    "Gemma2": ("ForCausalLM", TEXT | {"sliding_window": 32}, text),
    "T5": ("ForConditionalGeneration", SEQ2SEQ | {"num_layers": 2}, text),
    "Bart": ("ForConditionalGeneration", SEQ2SEQ | LAYERS, text),
    "ViT": ("ForImageClassification", SMALL, images),
    "Swin": ("ForImageClassification", {"depths": [2, 2], "num_heads": [3, 6]}, images),
    "ConvNext": ("ForImageClassification", {"depths": [1, 1, 1, 1]}, images),
    "MobileNetV2": ("ForImageClassification", {}, images),
    "Whisper": ("ForConditionalGeneration", SEQ2SEQ | LAYERS, spectrogram),
    "Wav2Vec2": ("ForSequenceClassification", SMALL, waveform),
}


def built(name, **changes):
    """The model in bf16, and its arguments."""
    head, sizes, arguments = ARCHITECTURES[name]
    with torch.device("meta"):
        model = getattr(hub, name + head)(getattr(hub, f"{name}Config")(**sizes | changes))
    return model.bfloat16(), arguments()
