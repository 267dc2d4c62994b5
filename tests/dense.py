"""A naive Llama or Qwen3-MoE and a naive loss: whole sequences, all logits and experts, nothing shared or skipped.

It uses nothing of the engine, and stays as it is when the engine gets faster.
"""

import jax
import jax.numpy as jnp
import numpy as np

LENGTH = 96


def logits(arch, params, tokens):
    """[T, V] for tokens [T]."""
    return hidden(arch, params, tokens) @ params["embed_tokens" if arch.tied else "lm_head"]["weight"].T


def values(arch, params, context, completion):
    """The scalar head's [T], before each token of the completion."""
    states = hidden(arch, params, pad((*context, *completion), LENGTH))
    return states[len(context) - 1 : len(context) + len(completion) - 1] @ params["score"]["weight"][0]


def mixture(experts, mlp, x, choices=None):
    """Every expert on every token of x [T, D]. With it come which were chosen and their probabilities, both [T, M]."""
    probabilities = jax.nn.softmax(x @ mlp["gate"]["weight"].T)
    choices = jnp.argsort(-probabilities)[:, : experts.active] if choices is None else choices
    chosen = jax.nn.one_hot(choices, experts.count).sum(1)
    shares = probabilities * chosen
    shares /= shares.sum(1, keepdims=True) if experts.normalised else 1
    gate, up, down = (mlp["experts"][name]["weight"] for name in ("gate_proj", "up_proj", "down_proj"))
    inner = jax.nn.silu(jnp.einsum("td,mfd->tmf", x, gate)) * jnp.einsum("td,mfd->tmf", x, up)
    return (shares[..., None] * jnp.einsum("tmf,mdf->tmd", inner, down)).sum(1), (chosen, probabilities)


def hidden(arch, params, tokens):
    return hidden_and_routing(arch, params, tokens)[0]


def hidden_and_routing(arch, params, tokens, routes=None):
    """`routes` [T, L, A] take the place of the routers' choices."""
    angles = np.arange(len(tokens))[:, None, None] * np.tile(np.float32(arch.rope.frequencies), 2)

    def norm(x, weights):
        return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + arch.norm_eps) * weights["weight"]

    def heads(x, weights):
        x = (x @ weights["weight"].T).reshape(len(tokens), -1, arch.head_size)
        return jnp.repeat(x, arch.heads // x.shape[1], axis=1)

    def rotate(x):
        half = arch.head_size // 2
        return x * np.cos(angles) + jnp.concatenate([-x[..., half:], x[..., :half]], -1) * np.sin(angles)

    x, routing = params["embed_tokens"]["weight"][tokens], []
    for index in range(arch.layers):
        layer = jax.tree.map(lambda stacked, index=index: stacked[index], params["layers"])
        attention, mlp = layer["self_attn"], layer["mlp"]
        h = norm(x, layer["input_layernorm"])
        q, k, v = (heads(h, attention[name]) for name in ("q_proj", "k_proj", "v_proj"))
        if arch.qk_norm:
            q, k = norm(q, attention["q_norm"]), norm(k, attention["k_norm"])
        scores = jnp.einsum("the,she->hts", rotate(q), rotate(k)) / np.sqrt(arch.head_size)
        weights = jax.nn.softmax(jnp.where(np.tri(len(tokens), dtype=bool), scores, -jnp.inf))
        x += jnp.einsum("hts,she->the", weights, v).reshape(len(tokens), -1) @ attention["o_proj"]["weight"].T
        h = norm(x, layer["post_attention_layernorm"])
        if arch.experts:
            output, routed = mixture(arch.experts, mlp, h, None if routes is None else routes[:, index])
            x, routing = x + output, [*routing, routed]
        else:
            inner = jax.nn.silu(h @ mlp["gate_proj"]["weight"].T) * (h @ mlp["up_proj"]["weight"].T)
            x += inner @ mlp["down_proj"]["weight"].T
    return norm(x, params["norm"]), routing


def pad(values, length):
    return np.pad(np.asarray(values), (0, length - len(values)))


@jax.jit(static_argnums=0)
def _distributions(arch, params, sequences, positions, temperature):
    every = jax.vmap(lambda tokens: logits(arch, params, tokens))(sequences)
    return jax.nn.log_softmax(jnp.take_along_axis(every, positions[..., None], 1) / temperature)


def distributions(arch, params, contexts, completions, temperature=1.0):
    """Log-probabilities [N, T, V] at each completion's positions."""
    longest = max(map(len, completions))
    sequences = np.stack([pad((*c, *y), LENGTH) for c, y in zip(contexts, completions, strict=True)])
    positions = np.stack([len(context) - 1 + np.arange(longest) for context in contexts])
    return _distributions(arch, params, sequences, positions, temperature)


def pick(logprobs, completions):
    targets = np.stack([pad(tokens, logprobs.shape[1]) for tokens in completions])
    return jnp.take_along_axis(logprobs, targets[..., None], -1)[..., 0]


def greedy(arch, params, context, length, stop_ids):
    tokens = []
    while len(tokens) < length and not set(tokens) & set(stop_ids):
        tokens.append(int(distributions(arch, params, [(*context, *tokens)], [(0,)])[0, 0].argmax()))
    return tuple(tokens)


def loss(params, arch, teacher, rows, *, reference_weight, forward_weight, reverse_weight):
    """A token-mean policy gradient, a token-mean k3, and two response-mean KLs on spans."""
    completions, temperature = [row.tokens for row in rows], rows[0].temperature
    own, hinted = [row.context for row in rows], [row.contexts.get("hint", row.context) for row in rows]
    student = distributions(arch, params, own, completions, temperature)
    reference = distributions(arch, teacher, own, completions, temperature)
    informed = distributions(arch, teacher, hinted, completions, temperature)

    def table(value):
        return np.stack([pad(np.ones(len(row.tokens)) * value(row), student.shape[1]) for row in rows])

    mask, logprobs = table(lambda row: row.mask), pick(student, completions)
    ratio = jnp.exp(logprobs - jax.lax.stop_gradient(logprobs))
    policy = -ratio * table(lambda row: row.advantages) * table(lambda row: row.weights.get("policy", 1))
    gap = pick(reference, completions) - logprobs
    total = (mask * (policy + reference_weight * (jnp.exp(gap) - gap - 1))).sum() / mask.sum()

    forward = (jnp.exp(informed) * (informed - student)).sum(-1) * table(lambda row: row.weights["forward"])
    reverse = (jnp.exp(student) * (student - informed)).sum(-1) * table(lambda row: row.weights["reverse"])
    spans = mask * table(lambda row: "hint" in row.contexts) * (forward_weight * forward + reverse_weight * reverse)
    counted = mask.sum(1) > 0
    return total + (spans.sum(1)[counted] / mask.sum(1)[counted]).mean()


def balance_loss(params, arch, rows):
    """As transformers' load_balancing_loss_func, over the places that predict a masked-in token."""
    sequences = np.stack([pad((*row.context, *row.tokens), LENGTH) for row in rows])
    mask = np.stack([pad([0] * (len(row.context) - 1) + list(row.covered), LENGTH) for row in rows])
    routing = jax.vmap(lambda tokens: hidden_and_routing(arch, params, tokens)[1])(sequences)
    shares, probabilities = (jnp.array(routing) * mask[..., None]).sum((2, 3)).mean(0) / mask.sum()
    return arch.experts.count * (shares * probabilities).sum()
