"""Times TRL's GRPO steps. compare.py runs it."""

import argparse
import tempfile
import time

import datasets
import torch
import transformers
import trl
import work


class Stopwatch(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.steps: list[dict[str, float]] = []
        self.began: list[float] = []

    def now(self) -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def on_step_begin(self, *arguments: object, **options: object) -> None:
        self.began.append(work.since_launch())
        self.started = self.now()

    def reward(self, completions: list[str], answer: list[str], **columns: object) -> list[float]:
        rewards = work.reward(completions, answer)
        self.sampled = self.now()
        return rewards

    def on_step_end(self, *arguments: object, **options: object) -> None:
        self.steps.append({"step": self.now() - self.started, "sampling": self.sampled - self.started})


def main(arguments: argparse.Namespace) -> None:
    own, stopwatch = arguments.work, Stopwatch()
    problems = work.problems(own, arguments.steps * own.prompts, arguments.gsm8k)
    with tempfile.TemporaryDirectory() as folder:
        config = trl.GRPOConfig(
            output_dir=folder,
            max_steps=arguments.steps,
            shuffle_dataset=False,
            num_generations=own.group,
            per_device_train_batch_size=arguments.micro_batch,
            gradient_accumulation_steps=own.prompts * own.group // arguments.micro_batch,
            max_completion_length=own.new_tokens,
            generation_kwargs={"min_new_tokens": own.new_tokens} if own.fixed else None,
            learning_rate=work.LEARNING_RATE,
            model_init_kwargs={"dtype": "bfloat16" if arguments.halved else "float32"},
            use_cpu=own.device == "cpu",
            bf16=own.dtype == "bfloat16",
            # In TRL's favour: no rematerialisation and no reference pass.
            gradient_checkpointing=False,
            beta=0.0,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = datasets.Dataset.from_list(problems)
        trainer = trl.GRPOTrainer(arguments.model, stopwatch.reward, config, data, callbacks=[stopwatch])
        lengths = {len(ids) for ids in trainer.processing_class(list(data["prompt"]))["input_ids"]}
        assert not own.fixed or lengths == {own.prompt_tokens}
        trainer.train()
    for step, line in zip(stopwatch.steps, trainer.state.log_history, strict=False):
        step.update(length=line["completions/mean_length"], flat=line["frac_reward_zero_std"])
    memory = work.peak_memory() if own.device == "cpu" else torch.cuda.max_memory_allocated()
    work.report(f"TRL {trl.__version__}", stopwatch.began[0], stopwatch.steps, memory)


if __name__ == "__main__":
    parser = work.parser()
    parser.add_argument("--halved", action="store_true", help="keep the weights in bfloat16")
    main(parser.parse_args())
