"""A trainer whose models answer from a script, so that any method takes its steps without a compile."""

import dataclasses
import inspect
import json
import pickle
import re
import zlib

import numpy as np

import jaxreflect
from jaxreflect.configs import _credit_papers
from jaxreflect.engine import learner
from jaxreflect.engine.batches import plan_work
from jaxreflect.engine.replies import Completion
from jaxreflect.methods import Verdict
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout.models import Model
from jaxreflect.rollout.world import World
from jaxreflect.run import run_data
from jaxreflect.run.problems import load_sets
from jaxreflect.run.settings import resolve
from jaxreflect.run.state import TrainState
from jaxreflect.run.trainer import Trainer
from jaxreflect.tasks.environments.doors import Doors
from jaxreflect.tasks.lab import language, prompts
from tests.guard import scripted_puzzles, scripted_vision

PLAYING = [f"lab_agents:{name}" for name in ("grpo", "erl", "r3l", "sdar", "seed", "grpo_feedback")]
NAMES = [*METHODS, *PLAYING]

_FAILING, _SOLVED = 3, 5  # The places, in a call, of the groups whose answers are all wrong and all right.
_PHASES = "correction classifier puzzle instructor follower generator solver attacker defender evaluator"
_DATA = {}


def config(name, **overrides):
    """Problems recur from the third step, and every schedule turns within the run."""
    spec, method = name if ":" in name else f"lab:{name}", METHODS[name.rpartition(":")[2]]
    data = jaxreflect.load_config(spec).data.train
    keys = {"rollout.prompts": 4, "steps": 4, "mesh.fsdp": 1, "eval.problems": 4, "eval.samples": 1}
    keys |= {"data.train": data if data == "lookups" else _few(data)}
    short = {"teacher_refresh": 3, "decay_steps": 2, "distill_only_steps": 1, "first_stage_steps": 1}
    short |= {"mix_from": 1, "seed_steps": 1, "explore_steps": 2, "tuning_steps": 1, "buffer_size": 48}
    short |= {"filter_every": 2, "first_steps": 3, "round_steps": 1, "labelled_problems": 4, "simulations": 3}
    short |= {"trial_problems": 4, "cycle_steps": 2, "extractor_batch": 2, "merge_every": 2, "fewest_entries": 1}
    short |= {f"{phase}_steps": 1 for phase in _PHASES.split()}
    if name.rpartition(":")[2] in _credit_papers.METHODS:  # Other methods have keys of the same names.
        short |= {f"{phase}_steps": 1 for phase in ("cloning", "world", "critic", "task")}
        short |= {"set_size": 2, "charge_from": 1, "window": 2, "replay_rows": 4, "tries": 4}
    short |= {"hold_steps": 1} if getattr(method, "hold_steps", None) else {}
    keys |= {f"method.{key}": value for key, value in short.items() if hasattr(method, key)}
    keys |= {"engine.squeeze": False}  # tests/engine covers it, and it would add programs.
    return jaxreflect.load_config(spec, keys | overrides)


def _few(data):
    return [{"source": _few(part["source"])} for part in json.loads(data)] if data[0] == "[" else f"{data}:size=8"


def chance(*causes):
    """A number in [0, 1) that follows from its arguments."""
    return zlib.crc32(repr(causes).encode()) / 2**32


def _per_token(level, tokens):
    """`[T]`: between half of `level` and all of it."""
    return level * (1 - np.arange(len(tokens)) * 3 % 5 / 8)


def _cached_sets(*arguments, **options):
    """Generating the lab's problems takes longer than a scripted step."""
    if (key := repr((arguments, options))) not in _DATA:
        _DATA[key] = load_sets(*arguments, **options)
    problems, sets = _DATA[key]
    return list(problems), dict(sets)


class InProcess:
    """Stands for an environment's workers."""

    def __init__(self, name, setup, *others, **options):
        self.serve = setup()

    def map(self, items, seconds, try_all, keys):
        return [self.serve(item) for item in items]

    def start(self, items, seconds, keys):
        pass

    def forget(self):
        pass


class Unreliable:
    """A verifier that fails on every eleventh reply."""

    def __init__(self, verifier):
        self.verifier, self.check, self.set_progress = verifier, verifier.check, verifier.set_progress

    def __call__(self, responses):
        return [Verdict(None) if i % 11 == 6 else verdict for i, verdict in enumerate(self.verifier(responses))]


class Scripted:
    """Every second answer is right, but in the fourth group of a call, where none is, and the sixth, where all are.

    With `rough`, the replies also depend on their seeds. Some are cut off or malformed, and some get no score.

    Attributes:
      calls: the sampler's, as (contexts, samples of each, most new tokens, texts). An episode's turns count as one.
      scored: the contexts of each call to the scorer.
      log: every call to a model, in order and with all its arguments, and what the learner was told.
      work: what the learner would have computed for the policy in each step.
    """

    def __init__(self, config, monkeypatch, rough=False):
        loop = inspect.getmodule(Trainer)
        monkeypatch.setattr(inspect.getmodule(World), "Pool", InProcess)
        monkeypatch.setattr(run_data, "load_sets", _cached_sets)
        self.trainer = trainer = Trainer(resolve(config))
        self.rough, self.calls, self.scored, self.log, self.work = rough, [], [], [], []
        # In place of each set of weights stands its name.
        self.state = TrainState(0, {name: name for name in (*trainer.trained, *trainer.method.snapshots())}, None)
        self.state = dataclasses.replace(self.state, optimizers=dict.fromkeys(list(trainer.trained)[1:]))
        trainer._others = {k: dataclasses.replace(v, weights={"policy": k}) for k, v in trainer._others.items()}
        self.problems = [*trainer.problems, *(p for held in trainer.eval_sets.values() for p in held.problems)]
        if rough:
            trainer.verifier = Unreliable(trainer.verifier)
        monkeypatch.setattr(Model, "sample", lambda model, *arguments: self._sample(model, *arguments))
        monkeypatch.setattr(Model, "generate", lambda model, *arguments: self._generate(model, *arguments))
        monkeypatch.setattr(Model, "score", lambda model, *arguments: self._score(model, *arguments))
        monkeypatch.setattr(Model, "ranks", lambda model, *arguments: self._ranks(model, *arguments))
        monkeypatch.setattr(Model, "leads", lambda model, *arguments: self._values(model, "policy", *arguments))
        monkeypatch.setattr(Model, "values", lambda model, *arguments: self._values(model, *arguments))
        monkeypatch.setattr(learner, "update", self._update)
        monkeypatch.setattr(loop, "with_averages", lambda state, *_: state)
        monkeypatch.setattr(loop, "restarted", self._restarted)

    def start_from(self, logged_steps):
        """Gives the method its first state, with these rollouts in place of those of `method.replay_from`."""
        first = self.trainer.method.first_state(self.trainer._actor(self.state, 1), lambda path: logged_steps)
        self.state = dataclasses.replace(self.state, method=first)

    def step(self):
        before, saved = self.state.method, pickle.dumps(self.state.method)
        self.state, rows, metrics = self.trainer.step(self.state)
        assert pickle.dumps(before) == saved, "An abandoned step would leave its traces in the state."
        return rows, metrics

    def _sample(self, model, weights, contexts, n, settings, seed, finished=None):
        texts = [model.tokenizer.decode(context) for context in contexts]
        counts, name = np.broadcast_to(n, len(contexts)), model.weights[weights]
        if counts.any():
            self.calls.append((contexts, counts.mean(), settings.max_new_tokens, texts))
            self.log.append({"sample": name, "seed": seed, "settings": settings, "n": counts, "contexts": contexts})
        return [
            [self._completion(model, text, i + j, i, settings, (*seed, i, j)) for j in range(counts[i])]
            for i, text in enumerate(texts)
        ]

    def _generate(self, model, requests, settings, finished):
        contexts, seeds = [request.context for request in requests], [request.seed for request in requests]
        self.log.append(
            {"generate": model.weights["policy"], "seed": seeds, "settings": settings, "contexts": contexts}
        )
        if len(seeds[0]) != 7:
            self.calls.append((contexts, 1, settings.max_new_tokens, [*map(model.tokenizer.decode, contexts)]))
        elif seeds[0][-3] == 0:  # The first turn of episodes.
            starts = list({request.seed[-2]: request.context for request in requests}.values())
            self.calls.append((starts, len(requests) / len(starts), 1, [*map(model.tokenizer.decode, starts)]))
        return [
            self._completion(model, model.tokenizer.decode(request.context), i, i, settings, request.seed)
            for i, request in enumerate(requests)
        ]

    def _completion(self, model, context, number, group, settings, seed):
        luck = chance(*map(int, seed))
        is_spoilt = self.rough and group != _SOLVED and luck < 0.12
        number += int(luck * 1000) if self.rough else 0
        reply = self._action if self.trainer.settings.env.name else self._reply
        reply = self._in_puzzles if self.trainer.settings.model.name == "puzzles" else reply
        reply = scripted_puzzles.in_keys if self.trainer.settings.env.name == "keys" else reply
        reply = scripted_vision.reply if self.trainer.settings.model.name == "lab-vision" else reply
        tokens = model.tokenizer.reply("Use" if is_spoilt and luck < 0.06 else reply(context, number, group))
        if is_spoilt and luck >= 0.06:
            tokens = tokens[:-1] * settings.max_new_tokens
        kept = tokens[: settings.max_new_tokens] if self.rough else tokens
        stopped = len(kept) == len(tokens) and not (is_spoilt and luck >= 0.06)
        return Completion(kept, _per_token(-0.5 - luck, kept), _per_token(1.5 - luck, kept), stopped)

    def _in_puzzles(self, context, number, group):
        return scripted_puzzles.reply(context, number, group == _SOLVED or (number % 2 == 0 and group != _FAILING))

    def _advice(self, number, *choices):
        return choices[number % len(choices) if self.rough else 0]

    def _action(self, context, number, group):
        if context.endswith(prompts.ADVISE):
            return self._advice(number, "<advice> Use fox oak.</advice>", "<advice> Use oak.</advice>")
        if prompts.VERIFY in context:
            return self._advice(number, "yes no no Wrong. Use fox oak.", "yes yes Correct. Use oak fox.")
        if prompts.REFLECT in context.rpartition(" At ")[2]:
            return self._advice(number, "Step 2 is wrong. Use fox oak.", "Step 1 is wrong. Use oak.", "Correct.")
        if context.startswith("Cell"):
            return ("left", "right", "try")[number % 3]
        if "to move" in context:
            return f"Use {np.roll(context.rpartition(':')[2].split(), number)[0]}"
        if found := re.match(r"Look up (\w+)", context):
            if number % 2 and "<information>" not in context:
                return f"<search> {found[1]}</search>"
            return f"<answer>{context.partition('means')[2][:6].partition('.')[0]}.</answer>"
        room = re.findall(r"At ([a-z]+?)(?:Use|$|[^a-z])", context)[-1]
        is_right = bool(number % 3) == self.rough or "Hint" in context
        return f"Use {Doors().door_of(room) if is_right else 'oak'}"

    def _reply(self, context, number, group):
        if context.endswith(prompts.ADVISE):
            return self._advice(number, "<advice> Use fox add 1.</advice>", "<advice> Use oak add 2.</advice>")
        if context.endswith(prompts.VERIFY):
            return ("yes", "no")[number % 2]
        if prompts.REFLECT in context.rpartition("</answer>")[2] and not context.endswith(prompts.RETRY):
            return self._advice(number, "Wrong. Use fox add 1.", "Wrong. Use oak add 2.", "Correct.")
        if "Write a hint" in context or context.endswith("Criticise."):
            return self._advice(number, "Use fox add 1.", "Use oak add 2.")
        if context.endswith("Mark it."):
            return self._advice(number, "1: add", "2", "9")
        asked = (p for p in self.problems if p.question in context or p.columns["paraphrase"] in context)
        problem = next(asked, self.problems[0])  # A malformed paraphrase asks for none of them.
        if context.startswith("Rephrase"):
            return problem.columns["paraphrase"]
        chain = problem.target

        def solution(is_right):
            wrong = [language.Operation("max", number % 4 + 6)] * len(chain.words)
            operations = [language.MEANINGS[word] for word in chain.words] if is_right else wrong
            return language.written(language.solve(chain.start, chain.words, operations))

        if context.endswith(prompts.SELF_CORRECT):
            if self.rough and number % 5 == 0:
                return f"{solution(number % 2)}<reflection>Correct.</reflection>"
            return f"{solution(number % 2)}<reflection>Wrong.</reflection>{solution(number % 3)}"
        return solution(group == _SOLVED or (number % 2 == 0 and group != _FAILING))

    def _score(self, model, weights, contexts, continuations, temperature):
        name = model.weights[weights]
        if contexts:
            self.scored.append(contexts)
            self.log.append({"score": name, "temperature": temperature, "contexts": contexts, "of": continuations})
        rare = model.tokenizer.vocabulary.token_id("<|reserved|>")  # LaSeR's score token has to be unlikely.

        def logprobs(context, tokens):
            luck = chance(name, [*map(int, context)], [*map(int, tokens)])
            return np.where(np.equal(tokens, rare), -20 - 9 * luck, _per_token(-0.1 - luck, tokens))

        return [*map(logprobs, contexts, continuations)]

    def _ranks(self, model, contexts, continuations):
        return [np.ceil(-4 * logprobs) for logprobs in self._score(model, "policy", contexts, continuations, 1.0)]

    def _values(self, model, weights, contexts, continuations):
        return [1 + logprobs for logprobs in self._score(model, weights, contexts, continuations, 1.0)]

    def _update(
        self, programs, optimizer, weights, state, rows, terms, step, sizes, others, rate_factor, is_policy, *_
    ):
        self.work += [plan_work(rows, terms, step, 16, 1)] * is_policy
        self.log.append({"update": step, "rate_factor": rate_factor})
        return learner.Update("policy" if is_policy else terms[0].trains, None, {"tokens/trained": 0}, {})

    def _restarted(self, state, snapshot, programs):
        self.log.append({"restart": snapshot})
        return state
