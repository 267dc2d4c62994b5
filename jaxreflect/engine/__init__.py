"""All that is jitted: sampling, scoring and learning on a mesh. It knows no method, task or text.

Shapes: `B` data shards, `P` prompts in a shard, `G` samples of a prompt, `N` completions in a shard,
`S` prompt tokens, `T` completion tokens, `C` tokens in a chunk, `D` width, `V` vocabulary.
"""
