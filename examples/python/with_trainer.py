"""Trains a small GPT-2 to count, with Hugging Face's Trainer on the gorun backend. It downloads nothing.

python -m gorun --nproc-per-node 2 examples/python/with_trainer.py
"""

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments


def main() -> None:
    dist.init_process_group("gorun")  # TrainingArguments takes the group that it finds
    arguments = TrainingArguments(
        use_cpu=True,
        per_device_train_batch_size=16 // dist.get_world_size(),
        learning_rate=0.01,
        logging_strategy="epoch",
        save_strategy="no",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )

    torch.manual_seed(0)
    texts = (torch.arange(64)[:, None] + torch.arange(8)) % 32
    config = GPT2Config(vocab_size=32, n_embd=32, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    config.resid_pdrop = config.embd_pdrop = config.attn_pdrop = 0.0
    data = [{"input_ids": text, "labels": text} for text in texts]
    trainer = Trainer(GPT2LMHeadModel(config), arguments, train_dataset=data)
    trainer.train()
    if trainer.is_world_process_zero():
        for entry in trainer.state.log_history[:-1]:
            print(f"step {entry['step']} loss {entry['loss']:.6f}")
        print(f"trained on {arguments.world_size} ranks over {dist.get_backend()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
