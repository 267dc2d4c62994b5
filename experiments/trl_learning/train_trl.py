"""One run of TRL's GRPOTrainer, in TRL's environment: train_trl.py JOB RESULT. trainers.py writes the job."""

import json
import sys
import tempfile
from pathlib import Path

import datasets
import tokenizers
import transformers
import trl

from jaxreflect.model.vocabulary import SentencePieceVocabulary
from jaxreflect.tasks.graders import lab
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Problem


def spelled(ids: list[int]) -> str:
    return " ".join(f"<{token}>" for token in ids)


def pass_through(size: int, stop_id: int) -> transformers.PreTrainedTokenizerFast:
    """A tokenizer that reads `<7>` as token 7. TRL takes only text, and this gives it our ids without a subclass."""
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({spelled([token]): token for token in range(size)}))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    stop = spelled([stop_id])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=stop, pad_token=stop)


def main(job_file: str, result_file: str) -> None:
    job = json.loads(Path(job_file).read_text())
    folder = Path(job["model"])
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    vocabulary = SentencePieceVocabulary((folder / "tokenizer.model").read_bytes(), settings)
    stop_id = model.config.eos_token_id
    tokenizer, contexts = pass_through(model.config.vocab_size, stop_id), list[list[str]]()

    def score(ids: list[int], question: str) -> float | None:
        if ids[-1] != stop_id:  # As under rollout.cut_off=wrong.
            return 0.0
        return lab.grade(vocabulary.decode(ids[:-1], special=True), Problem("", question), SandboxConfig()).score

    def reward(prompts: list[str], completion_ids: list[list[int]], question: list[str], **_: object) -> list:
        contexts.append([vocabulary.decode(ids, special=True) for ids in tokenizer(prompts)["input_ids"]])
        return [score(*pair) for pair in zip(completion_ids, question, strict=True)]

    rows = [{"prompt": spelled(problem["ids"]), "question": problem["question"]} for problem in job["problems"]]
    assert tokenizer([row["prompt"] for row in rows])["input_ids"] == [problem["ids"] for problem in job["problems"]]
    with tempfile.TemporaryDirectory() as scratch:
        config = trl.GRPOConfig(
            scratch,
            **job["recipe"],
            shuffle_dataset=False,  # The problems are in our run's order.
            use_cpu=True,
            gradient_checkpointing=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = trl.GRPOTrainer(model, reward, config, datasets.Dataset.from_list(rows), processing_class=tokenizer)
        trainer.train()
    steps = [line for line in trainer.state.log_history if "reward" in line]
    result = {"version": trl.__version__, "steps": steps, "contexts": contexts}
    # Renamed into place, so that a run that is killed leaves no half of a result.
    (partial := Path(f"{result_file}.partial")).write_text(json.dumps(result))
    partial.replace(result_file)


if __name__ == "__main__":
    main(*sys.argv[1:])
