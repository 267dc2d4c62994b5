"""Times TRL's GRPO steps: step_trl.py STEPS MICRO_BATCH. The last line printed is their seconds."""

import json
import sys
import tempfile
import time

import datasets
import transformers
import trl
import work


class Stopwatch(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_step_begin(self, *arguments: object, **options: object) -> None:
        self.started = time.perf_counter()

    def on_step_end(self, *arguments: object, **options: object) -> None:
        self.seconds.append(time.perf_counter() - self.started)


def main(steps: int, micro_batch: int) -> None:
    prompts, stopwatch = work.prompts(steps * work.PROMPTS), Stopwatch()
    with tempfile.TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            output_dir=folder,
            max_steps=steps,
            num_generations=work.GROUP,
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=work.PROMPTS * work.GROUP // micro_batch,
            max_completion_length=work.NEW_TOKENS,
            generation_kwargs={"min_new_tokens": work.NEW_TOKENS},
            learning_rate=work.LEARNING_RATE,
            model_init_kwargs={"dtype": "float32"},
            use_cpu=True,
            bf16=False,
            # In TRL's favour: no rematerialisation and no reference pass.
            gradient_checkpointing=False,
            beta=0.0,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = datasets.Dataset.from_dict({"prompt": prompts})
        trainer = trl.GRPOTrainer(work.MODEL, work.reward, config, data, callbacks=[stopwatch])
        assert {len(ids) for ids in trainer.processing_class(prompts)["input_ids"]} == {work.PROMPT_TOKENS}
        trainer.train()
    assert {line["completions/mean_length"] for line in trainer.state.log_history[:steps]} == {work.NEW_TOKENS}
    print(json.dumps({"name": f"TRL {trl.__version__}", "seconds": stopwatch.seconds}))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
