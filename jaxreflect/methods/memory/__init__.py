"""Methods that learn in text

These improve an agent through what it remembers: a store of entries, an instruction that is rewritten, or a note that
is carried within one problem. An evaluation answers with that memory. Where no weights change, the model may be
behind an endpoint. The *helper* writes and rewrites the texts, and is the policy unless `helper_model` names another.
docs/guides/memory.md shows how to use them. All prompts are ours.
"""
