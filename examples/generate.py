"""A published language model answers a prompt, through Tilewright and through torch alone.

It needs torch and transformers, and downloads the model on its first run."""

import argparse
import time

import torch
import transformers


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=torch.float32
    ).eval()
    chat = [{"role": "user", "content": options.prompt}]
    given = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")

    def answer():
        """The text, and its tokens a second, the prompt's time included."""
        began = time.perf_counter()
        tokens = model.generate(**given, max_new_tokens=options.tokens, do_sample=False)
        new = tokens[0, given["input_ids"].shape[1] :]
        return tokenizer.decode(new, skip_special_tokens=True), len(new) / (
            time.perf_counter() - began
        )

    answer()
    eager_text, eager_speed = answer()
    print("Compiling. The first run searches for kernels, and later runs find them in the cache.")
    settings = {"freeze": True, "budget": 30}
    model.forward = torch.compile(model.forward, backend="tilewright", options=settings)
    answer()
    text, speed = answer()
    print(f"\n{text}\n")
    print(f"Tilewright {speed:.0f} tokens a second, eager {eager_speed:.0f} (measured)")
    print(
        "The answers are",
        "the same." if text == eager_text else f"different. Eager's:\n{eager_text}",
    )


if __name__ == "__main__":
    main()
